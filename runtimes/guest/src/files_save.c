/* Sends what has changed in a volume.
 *
 * The host sends the folders to walk, the paths to leave out, and the sorted stamps of all that
 * it has. One walk then sends each item with another stamp. What the host has and the walk did
 * not see is gone. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#define entry search_entry /* wire.h has a struct of that name too */
#include <search.h>
#undef entry
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "files.h"
#include "volumes.h"

#define TMPFS 0x01021994
#define LEAST_BYTES 1024 /* that a file counts as, since inodes run out too */
#define MAX_ATTRIBUTES (1 << 20)

static enum survey survey;
static char path[PATH_MAX], link_text[PATH_MAX], attributes[MAX_ATTRIBUTES];
static struct paths left_out;
static uint64_t *known, known_count, bytes_used;
static char *seen;
static void *sent_inodes, *mapped_inodes; /* search trees, whose keys are the numbers themselves */
static int64_t newest_change, counted_since;
static bool is_in_memory, may_open_up = true;

/* What is ours but closed to us is opened up for as long as it is being read. */
static struct { int folder; const char *leaf; mode_t mode; } opened_up[PATH_MAX / 2 + 1];
static volatile size_t opened_up_count;

static void restore_last_mode(void) {
    size_t last = opened_up_count - 1;
    fchmodat(opened_up[last].folder, opened_up[last].leaf, opened_up[last].mode, 0);
    opened_up_count = last;
}

void restore_modes(void) {
    while (opened_up_count) restore_last_mode();
}

static bool open_up(int folder, const char *leaf, const struct stat *facts) {
    mode_t needed = S_ISDIR(facts->st_mode) ? 0500 : 0400, mode = facts->st_mode & 07777;
    if ((mode & needed) == needed || facts->st_uid != geteuid()) return false;
    if (!faccessat(folder, leaf, needed >> 6, 0)) return false;
    if (!may_open_up) errno = EACCES, give_up(path);
    opened_up[opened_up_count].folder = folder;
    opened_up[opened_up_count].leaf = leaf;
    opened_up[opened_up_count].mode = mode;
    opened_up_count++;
    fchmodat(folder, leaf, mode | needed, 0);
    return true;
}

void take_exactly(void *data, size_t size) {
    if (fread(data, 1, size, stdin) != size) errno = EPROTO, give_up("the host's stream");
}

static void *allocate(size_t count, size_t size) { return calloc(count + 1, size) ?: (give_up(path), NULL); }

struct paths take_paths(void) {
    struct paths paths;
    take_exactly(&paths.count, sizeof paths.count);
    paths.each = allocate(paths.count, sizeof *paths.each);
    for (size_t i = 0, room = 0; i < paths.count; i++, room = 0)
        if (getdelim(&paths.each[i], &room, '\0', stdin) <= 0) errno = EPROTO, give_up(path);
    return paths;
}

static int by_text(const void *text, const void *entry) { return strcmp(text, *(char **)entry); }

static int by_key(const void *left, const void *right) { return (left > right) - (left < right); }

static int by_number(const void *left, const void *right) {
    return by_key(*(void **)left, *(void **)right);
}

bool has_path(const struct paths *sorted, const char *wanted) {
    return bsearch(wanted, sorted->each, sorted->count, sizeof *sorted->each, by_text);
}

static uint64_t mix(uint64_t hash, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        if (size - at >= sizeof word) memcpy(&word, (const char *)data + at, sizeof word);
        else memcpy(&word, (const char *)data + at, size - at);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
        hash ^= hash >> 32;
    }
    return hash + size;
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000ull + time.tv_nsec; }

static int64_t file_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return nanoseconds(now);
}

static uint64_t inode_of(const struct stat *facts) {
    return mix(facts->st_ino, &facts->st_dev, sizeof facts->st_dev) ?: 1;
}

/* A write through a shared mapping leaves the file's times alone. */
static void find_mapped_files(void) {
    DIR *proc = opendir("/proc");
    char *line = NULL, name[300];
    size_t room = 0;
    for (struct dirent *process; proc && (process = readdir(proc));) {
        struct stat facts;
        snprintf(name, sizeof name, "/proc/%s/maps", process->d_name);
        if (!atoi(process->d_name) || stat(name, &facts)) continue;
        int gid = setfsgid(facts.st_gid), uid = setfsuid(facts.st_uid); /* root may lack ptrace */
        FILE *maps = fopen(name, "r");
        setfsuid(uid), setfsgid(gid);
        for (ssize_t length; maps && (length = getline(&line, &room, maps)) > 0;) {
            char *rights = strchr(line, ' '), *file = strchr(line, '/');
            line[length - 1] = '\0';
            if (rights && file && rights[4] == 's' && rights[2] == 'w' && !stat(file, &facts))
                tsearch((void *)inode_of(&facts), &mapped_inodes, by_key);
        }
        if (maps) fclose(maps);
    }
    free(line);
    if (proc) closedir(proc);
}

/* Labels belong to the host, and overlayfs keeps its own records in attributes. */
static bool is_saved(const char *name) {
    if (!strncmp(name, "user.", 5)) return strncmp(name, "user.overlay.", 13);
    return !strncmp(name, "system.posix_acl_", 17) || !strcmp(name, "security.capability");
}

static uint32_t read_attributes(int fd) {
    static char names[64 << 10];
    ssize_t size = flistxattr(fd, names, sizeof names);
    size_t used = 0;
    for (char *name = names; name < names + size; name += strlen(name) + 1) {
        if (!is_saved(name)) continue;
        size_t value_at = used + strlen(name) + 1 + sizeof(uint32_t);
        if (value_at + (64 << 10) > sizeof attributes) errno = E2BIG, give_up(path);
        int32_t length = fgetxattr(fd, name, attributes + value_at, 64 << 10);
        if (length < 0 && errno != ENODATA) give_up(path);
        if (length < 0) continue;
        memcpy(stpcpy(attributes + used, name) + 1, &length, sizeof length);
        used = value_at + length;
    }
    return used;
}

/* Sends the file's data without its holes; or, given a `hash`, only mixes it into that. */
static void read_extents(int fd, off_t size, uint64_t *hash) {
    static char chunk[MAX_OUTPUT];
    for (off_t at = 0, end = 0; at < size;) {
        if (at >= end) {
            off_t data = size > 4096 ? lseek(fd, at, SEEK_DATA) : -2;
            if (data == -1 && errno == ENXIO) break;
            if (data >= 0) at = data;
            if (data < 0 || (end = lseek(fd, at, SEEK_HOLE)) <= at || end > size) end = size;
            if (at >= size) break;
        }
        ssize_t length = pread(fd, chunk, end - at < MAX_OUTPUT ? end - at : MAX_OUTPUT, at);
        if (length < 0) give_up(path);
        if (!length) break;
        if (hash) *hash = mix(*hash + at, chunk, length);
        else put(&(struct extent){at, length}, sizeof(struct extent)), put(chunk, length);
        at += length;
    }
    if (!hash) put(&(struct extent){0}, sizeof(struct extent));
}

/* A folder's ctime is left out, because opening it up changes that. */
static struct item describe(const struct stat *facts) {
    bool is_folder = S_ISDIR(facts->st_mode);
    struct item item = {
        .inode = S_ISREG(facts->st_mode) && facts->st_nlink > 1 ? inode_of(facts) : 0,
        .size = S_ISREG(facts->st_mode) ? facts->st_size : 0,
        .modified_ns = nanoseconds(facts->st_mtim),
        .changed_ns = is_folder ? 0 : nanoseconds(facts->st_ctim),
        .uid = facts->st_uid, .gid = facts->st_gid, .mode = facts->st_mode,
        .path_length = strlen(path),
    };
    item.stamp = mix(mix(is_folder ? 0 : facts->st_ino, &item, sizeof item), path, item.path_length);
    item.changed_ns = nanoseconds(facts->st_ctim);
    if (item.changed_ns > newest_change) newest_change = item.changed_ns;
    return item;
}

static bool is_known(const struct item *item) {
    uint64_t *found = bsearch(&item->stamp, known, known_count, sizeof *known, by_number);
    return found && (seen[found - known] = true);
}

static void put_item(const struct item *item) {
    put(item, sizeof *item);
    put(path, item->path_length);
    put(link_text, item->link_length);
    put(attributes, item->attributes_length);
}

static void send_file(int folder, const char *leaf, struct stat *facts) {
    struct item item = describe(facts);
    bool is_mapped = mapped_inodes && tfind((void *)inode_of(facts), &mapped_inodes, by_key);
    if (!is_in_memory && !is_mapped && is_known(&item)) return;
    if (!is_in_memory && survey == LIST) return put_item(&item);

    bool is_link = item.inode && tfind((void *)item.inode, &sent_inodes, by_key);
    bool is_opened_up = !is_link && open_up(folder, leaf, facts);
    int fd = openat(folder, leaf, O_RDONLY | O_NOFOLLOW | O_NONBLOCK), error = errno;
    uint32_t attributes_length = fd < 0 ? 0 : read_attributes(fd);
    if (is_opened_up) restore_last_mode();
    if (fd < 0 && error == ENOENT) return;
    if (fd >= 0 && !fstat(fd, facts)) item = describe(facts);
    /* On a tmpfs not even the first write through a mapping always changes the times. */
    if (is_in_memory && fd >= 0) read_extents(fd, item.size, &item.stamp);
    else if (is_mapped) item.stamp += file_clock(); /* so that the next walk sends it again */
    if (!is_known(&item)) {
        item.attributes_length = attributes_length;
        if (survey == SAVE) item.flags = is_link ? IS_HARD_LINK : fd < 0 ? 0 : HAS_CONTENT;
        if (survey == SAVE && !item.flags) item.error = error;
        put_item(&item);
        if (item.flags & HAS_CONTENT) read_extents(fd, item.size, NULL);
        if (item.flags & HAS_CONTENT && item.inode) tsearch((void *)item.inode, &sent_inodes, by_key);
    }
    if (fd >= 0) close(fd);
}

static void send_entry(int folder, const char *leaf, struct stat *facts);

static void send_children(int fd) {
    DIR *folder = fdopendir(fd) ?: (give_up(path), NULL);
    char *end = path + strlen(path);
    for (struct dirent *found; *end = '\0', errno = 0, (found = readdir(folder));) {
        if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, "..")) continue;
        errno = ENAMETOOLONG;
        if (end + strlen(found->d_name) + 2 > path + sizeof path) give_up(path);
        sprintf(end, end == path ? "%s" : "/%s", found->d_name);
        struct stat facts;
        if (has_path(&left_out, path)) continue;
        if (!fstatat(fd, found->d_name, &facts, AT_SYMLINK_NOFOLLOW)) send_entry(fd, found->d_name, &facts);
        else if (errno != ENOENT) give_up(path);
    }
    if (errno && errno != ENOENT) give_up(path);
    closedir(folder);
}

static void send_folder(int parent, const char *leaf, const struct stat *facts, bool is_ancestor) {
    struct item item = describe(facts);
    bool is_opened_up = !is_ancestor && open_up(parent, leaf, facts);
    int fd = openat(parent, leaf, O_RDONLY | O_DIRECTORY | O_NOFOLLOW), error = errno;
    if (fd >= 0 && faccessat(fd, ".", X_OK, 0)) error = errno, close(fd), fd = -1;
    if (fd >= 0) {
        item.attributes_length = read_attributes(fd);
        item.stamp = mix(item.stamp, attributes, item.attributes_length);
    } else if (!is_ancestor && error != ENOENT) {
        item.error = error;
        if (!faccessat(parent, leaf, X_OK, 0)) item.flags = IS_SEARCHABLE;
    }
    if (is_ancestor || is_known(&item)) item.flags |= IS_UNCHANGED;
    if (survey != MEASURE_ONLY) put_item(&item);
    if (fd >= 0 && is_ancestor) close(fd);
    else if (fd >= 0) send_children(fd);
    if (is_opened_up) restore_last_mode();
}

/* Sockets and devices are not saved. */
static void send_entry(int folder, const char *leaf, struct stat *facts) {
    bool is_folder = S_ISDIR(facts->st_mode);
    uint64_t bytes = facts->st_blocks * 512 / (is_folder ? 1 : facts->st_nlink ?: 1);
    if (nanoseconds(facts->st_ctim) >= counted_since) bytes_used += bytes > LEAST_BYTES ? bytes : LEAST_BYTES;
    if (is_folder) return send_folder(folder, leaf, facts, false);
    if (survey == MEASURE_ONLY) return;
    if (S_ISREG(facts->st_mode)) return send_file(folder, leaf, facts);
    struct item item = describe(facts);
    if (!(S_ISLNK(item.mode) || S_ISFIFO(item.mode)) || is_known(&item)) return;
    ssize_t length = S_ISLNK(item.mode) ? readlinkat(folder, leaf, link_text, sizeof link_text) : 0;
    if (length < 0) item.error = errno;
    else item.link_length = length;
    put_item(&item);
}

/* The folders above a top are sent too, since a layer has every parent. */
static void send_top(const char *root, const char *top) {
    static char leaf[2 * PATH_MAX];
    errno = ENAMETOOLONG;
    if (strlen(top) >= sizeof path || strlen(root) >= sizeof path) give_up(top);
    struct stat facts = {.st_uid = geteuid()};
    for (size_t length = 0;; length += 1 + strcspn(top + length + 1, "/")) {
        struct statfs system;
        snprintf(path, length + 1, "%s", top);
        sprintf(leaf, "%s/%s", root, path);
        bool is_in_ours = facts.st_uid == geteuid();
        if (lstat(leaf, &facts)) {
            if (errno == EACCES && !is_in_ours) return; /* no command can reach it either */
            give_up(path);
        }
        if (!S_ISDIR(facts.st_mode)) errno = ENOTDIR, give_up(path);
        is_in_memory = !top[length] && !statfs(leaf, &system) && system.f_type == TMPFS;
        send_folder(AT_FDCWD, leaf, &facts, top[length]);
        if (!top[length]) return;
    }
}

void save_volume(const char *root, enum survey asked) {
    survey = asked;
    struct paths tops = take_paths();
    left_out = take_paths();
    take_exactly(&known_count, sizeof known_count);
    known = allocate(known_count, sizeof *known);
    seen = allocate(known_count, 1);
    take_exactly(known, known_count * sizeof *known);
    if (survey == SAVE) find_mapped_files();
    for (uint32_t i = 0; i < tops.count; i++) send_top(root, tops.each[i]);
    /* A write within the same tick of the clock would leave a stamp as it is. */
    for (int ms = 0; survey != MEASURE_ONLY && ms < 20 && file_clock() <= newest_change; ms++) usleep(1000);
    put(&(struct item){.flags = IS_LAST, .size = bytes_used, .changed_ns = file_clock()}, sizeof(struct item));
    put(seen, known_count);
}

/* Adds up what was written since a time. While commands run, it changes no folder's mode. */
void measure_volume(const char *root, int64_t since_ns, bool is_held) {
    counted_since = since_ns;
    may_open_up = is_held;
    save_volume(root, MEASURE_ONLY);
}
