/* File operations on trees, as a stream of entries. Links below the root are never followed. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "files.h"

#define BILLION 1000000000

static char path[2 * PATH_MAX]; /* the root, a slash, then the name of the entry in hand */
static char *name;

static void begin_at(const char *root) {
    errno = ENAMETOOLONG;
    if (strlen(root) >= PATH_MAX - 1) give_up(root);
    name = path + sprintf(path, "%s/", root);
}

static int64_t nanoseconds(struct timespec time) {
    return (uint64_t)time.tv_sec * BILLION + time.tv_nsec;
}

static void put_entry(const struct stat *facts, const char *link, int error) {
    struct entry entry = {
        facts->st_size, facts->st_ino, nanoseconds(facts->st_mtim), nanoseconds(facts->st_ctim),
        facts->st_mode, error, strlen(name), strlen(link),
    };
    put(&entry, sizeof entry);
    put(name, entry.name_length);
    put(link, entry.link_length);
}

/* Gives the folder to go into, if it is one and `enter` asks for that. */
static DIR *send_entry(int folder, const char *leaf, struct stat *facts, bool with_content,
                       bool enter) {
    static char link[PATH_MAX];
    int fd = -1, error = 0, follow = folder == AT_FDCWD ? 0 : O_NOFOLLOW;
    ssize_t length = S_ISLNK(facts->st_mode) ? readlinkat(folder, leaf, link, PATH_MAX - 1) : 0;
    if (length < 0) error = errno;
    link[length < 0 ? 0 : length] = '\0';
    if (S_ISDIR(facts->st_mode) && enter) {
        if ((fd = openat(folder, leaf, O_RDONLY | O_DIRECTORY | follow)) < 0) error = errno;
    } else if (S_ISREG(facts->st_mode) && with_content) {
        if ((fd = open_regular(folder, leaf, O_RDONLY | follow, facts)) < 0) error = errno;
    }
    put_entry(facts, link, error);
    if (fd < 0) return NULL;
    if (S_ISDIR(facts->st_mode)) return fdopendir(fd) ?: (give_up(path), NULL);
    if (put_content(fd, facts->st_size, path) != (uint64_t)facts->st_size)
        errno = ESTALE, give_up(path);
    close(fd);
    return NULL;
}

/* Gives the next leaf, having put it in `path` at `end`. */
static const char *next_in(DIR *folder, char *end) {
    for (struct dirent *found; *end = '\0', errno = 0, (found = readdir(folder));) {
        if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, "..")) continue;
        errno = ENAMETOOLONG;
        if (end - name + strlen(found->d_name) >= PATH_MAX - 1) give_up(path);
        sprintf(end, end == name ? "%s" : "/%s", found->d_name);
        return found->d_name;
    }
    if (errno && errno != ENOENT) give_up(path);
    closedir(folder);
    return NULL;
}

static void send_folder(DIR *folder, unsigned depth, bool with_content) {
    char *end = name + strlen(name);
    for (const char *leaf; (leaf = next_in(folder, end));) {
        struct stat facts;
        if (fstatat(dirfd(folder), leaf, &facts, AT_SYMLINK_NOFOLLOW)) {
            if (errno != ENOENT) put_entry(&(struct stat){0}, "", errno);
            continue;
        }
        DIR *inner = send_entry(dirfd(folder), leaf, &facts, with_content, depth > 1);
        if (inner) send_folder(inner, depth - 1, with_content);
    }
}

static DIR *send_root(const char *root, bool follow, bool with_content, bool enter) {
    struct stat facts;
    begin_at(root);
    if ((follow ? stat : lstat)(root, &facts)) give_up(root);
    return send_entry(AT_FDCWD, root, &facts, with_content, enter);
}

void describe_path(const char *root, bool follow) { send_root(root, follow, false, false); }

void send_tree(const char *root, unsigned depth, bool with_content) {
    DIR *folder = send_root(root, true, with_content, true);
    if (folder) send_folder(folder, depth, with_content);
}

/* The names come on stdin, each ending in NUL. One that is gone is left out. */
void send_named(const char *root) {
    begin_at(root);
    int folder = open(root, O_PATH | O_DIRECTORY);
    if (folder < 0) give_up(root);
    char *line = NULL;
    for (size_t room = 0; getdelim(&line, &room, '\0', stdin) > 0;) {
        struct stat facts;
        snprintf(name, PATH_MAX, "%s", line);
        if (!fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW))
            send_entry(folder, name, &facts, true, false);
        else if (errno != ENOENT && errno != ENOTDIR) put_entry(&(struct stat){0}, "", errno);
    }
}

static void take_text(char *text, size_t length) {
    errno = EPROTO;
    if (length >= PATH_MAX || fread(text, 1, length, stdin) != length) give_up(path);
    text[length] = '\0';
}

struct timespec modified_time(const struct entry *entry) {
    int64_t time = entry->modified_ns < 0 ? 0 : entry->modified_ns;
    return (struct timespec){time / BILLION, time % BILLION};
}

static void receive_file(const struct entry *entry) {
    struct replacement file = begin_replacement(path, REPLACE_READ_ONLY | (*name ? 0 : FOLLOW_LINKS));
    take_content(file.fd, entry->size, path);
    finish_replacement(&file, entry);
}

static void receive_link(const char *text) {
    if (!symlink(text, path)) return;
    if (errno != EEXIST || !stage_link(path, text) || !rename_staged(-1, path)) give_up(path);
}

void receive_tree(const char *root) {
    static char link[PATH_MAX];
    begin_at(root);
    make_parents(path);
    for (struct entry entry; fread(&entry, sizeof entry, 1, stdin);) {
        take_text(name, entry.name_length);
        take_text(link, entry.link_length);
        name[-1] = *name ? '/' : '\0';
        if (S_ISDIR(entry.mode)) make_folder(path, (entry.mode & 0777) | 0700);
        else if (S_ISREG(entry.mode)) receive_file(&entry);
        else receive_link(link);
    }
}

/* The entry's `changed_ns` is what the host last saw here, or 0 for nothing. */
static bool is_as_expected(const struct entry *entry) {
    struct stat facts;
    if (lstat(path, &facts)) return errno == ENOENT;
    return entry->changed_ns && nanoseconds(facts.st_ctim) == entry->changed_ns;
}

/* A file that cannot be made is passed over, unless the disk is full. */
static void update_file(const struct entry *entry, const char *link) {
    int fd = -1;
    bool is_staged;
    if (S_ISLNK(entry->mode)) {
        is_staged = stage_link(path, link);
    } else {
        fd = stage_file(path, 0600);
        if (!(is_staged = fd >= 0) && errno == ENOSPC) give_up(path);
        if (!is_staged) fd = open("/dev/null", O_WRONLY);
        take_content(fd, entry->size, path);
        if (is_staged) fchmod(fd, entry->mode & 0777);
    }
    const char *staged = is_staged ? name_staged(fd, path) : NULL;
    if (staged) {
        struct timespec times[] = {{0, UTIME_OMIT}, modified_time(entry)};
        utimensat(AT_FDCWD, staged, times, AT_SYMLINK_NOFOLLOW);
        if (is_as_expected(entry)) rename_staged(fd, path);
    }
    remove_temporary();
    if (fd >= 0) close(fd);
}

/* Brings in the host's edits. Mode 0 removes a name. What a command has changed since the host
 * last looked is left as it is, and the host sees that in its next listing. */
void update_tree(const char *root) {
    static char link[PATH_MAX];
    begin_at(root);
    for (struct entry entry; fread(&entry, sizeof entry, 1, stdin);) {
        take_text(name, entry.name_length);
        take_text(link, entry.link_length);
        if (S_ISDIR(entry.mode)) {
            struct stat facts;
            mkdir(path, 0700);
            if (!lstat(path, &facts) && S_ISDIR(facts.st_mode)) chmod(path, entry.mode & 01777);
        } else if (entry.mode) {
            update_file(&entry, link);
        } else if (rmdir(path) && is_as_expected(&entry)) {
            unlink(path);
        }
    }
}

static void remove_entry(int parent, const char *leaf) {
    struct stat facts; /* asked first, because old gVisor follows a link despite O_NOFOLLOW */
    bool is_folder = !fstatat(parent, leaf, &facts, AT_SYMLINK_NOFOLLOW) && S_ISDIR(facts.st_mode);
    int fd = is_folder ? openat(parent, leaf, O_RDONLY | O_DIRECTORY | O_NOFOLLOW) : -1;
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    char *end = name + strlen(name);
    for (const char *inner; folder && (inner = next_in(folder, end));) remove_entry(fd, inner);
    if (!unlinkat(parent, leaf, is_folder ? AT_REMOVEDIR : 0)) return;
    if (parent == AT_FDCWD) give_up(leaf);
    if (errno != ENOENT) give_up(path);
}

void remove_tree(const char *root) {
    begin_at(root);
    remove_entry(AT_FDCWD, root);
}
