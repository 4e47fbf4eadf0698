#include "copy_up.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

enum { NO_REPLACE = 1, EXCHANGE = 2, OVERLAY_MAGIC = 0x794c7630, WANT_MOUNT_ID = 0x1000 };
enum { MAX_DEPTH = 512, MAX_ATTRIBUTE = 65536, FOLDER = O_RDONLY | O_DIRECTORY | O_NOFOLLOW };

/* The work folder lies beside the one that is renamed. It holds the replacement that is being
 * filled, and a folder with a link to each file that has several names. */
static struct name work;
static int work_fd, links_fd;
static void (*after_file)(void);

/* Functions here that give an int give 0 or an errno. */
static int error_of(long result) { return result < 0 ? errno : 0; }

static int move(struct name from, struct name to, unsigned flags) {
    return error_of(syscall(SYS_renameat2, from.folder, from.leaf, to.folder, to.leaf, flags,
                            (long)OWN_RENAME));
}

static int look_up(struct name name, struct stat *facts) {
    return error_of(fstatat(name.folder, name.leaf, facts, AT_SYMLINK_NOFOLLOW));
}

static uint64_t mount_of(int folder, const char *leaf) {
    struct { uint64_t before[18], mount, after[13]; } facts = {0}; /* struct statx */
    syscall(SYS_statx, folder, leaf, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, WANT_MOUNT_ID, &facts);
    return facts.mount;
}

/* The kernel would let the broker, from its own mount namespace, replace one and lift the mount. */
static bool is_mount_point(struct name name) {
    return mount_of(name.folder, name.leaf) != mount_of(name.folder, "");
}

/* By descriptor, since the folder may have been swapped for a link. */
static int set_mode(struct name name, mode_t mode) {
    char path[32];
    int fd = openat(name.folder, name.leaf, O_PATH | O_DIRECTORY | O_NOFOLLOW);
    if (fd < 0) return errno;
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int error = error_of(fchmodat(AT_FDCWD, path, mode & 07777, 0));
    close(fd);
    return error;
}

static int set_times(struct name name, const struct stat *facts) {
    struct timespec times[] = {facts->st_atim, facts->st_mtim};
    return error_of(utimensat(name.folder, name.leaf, times, AT_SYMLINK_NOFOLLOW));
}

/* Any change copies an entry up. This one leaves nothing else to see. */
static int copy_up(struct name name, const struct stat *facts) {
    struct timespec times[] = {facts->st_atim, {0, UTIME_OMIT}};
    return error_of(utimensat(name.folder, name.leaf, times, AT_SYMLINK_NOFOLLOW));
}

static int make_folder(struct name name, int *fd) {
    int error = error_of(mkdirat(name.folder, name.leaf, 0700)) ?: set_mode(name, 0700);
    return error ?: error_of(*fd = openat(name.folder, name.leaf, FOLDER));
}

static const char *next_leaf(DIR *folder) {
    for (struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) return entry->d_name;
    return NULL;
}

/* Copying up would make a separate file of each name, so later names are linked to the first. */
static int copy_up_linked(struct name name, const struct stat *facts) {
    char key[40];
    snprintf(key, sizeof key, "%jx-%jx", (uintmax_t)facts->st_dev, (uintmax_t)facts->st_ino);
    int error = error_of(linkat(links_fd, key, links_fd, "next", 0));
    if (error == ENOENT) return error_of(linkat(name.folder, name.leaf, links_fd, key, 0));
    error = error ?: move((struct name){links_fd, "next"}, name, 0);
    unlinkat(links_fd, "next", 0); /* still there if the two were one file already */
    return error;
}

static int copy_up_file(struct name name, const struct stat *facts) {
    if (after_file) after_file();
    if (facts->st_nlink > 1) return copy_up_linked(name, facts);
    int error = copy_up(name, facts);
    return error == EPERM ? 0 : error; /* another user's file is copied up when it is moved */
}

/* A folder can go to another parent only while it is writable. */
static int move_entry(struct name from, struct name to) {
    struct stat facts;
    int error = move(from, to, NO_REPLACE);
    if (error != EACCES || look_up(from, &facts) || !S_ISDIR(facts.st_mode)) return error;
    if (set_mode(from, facts.st_mode | S_IWUSR)) return error;
    error = move(from, to, NO_REPLACE);
    set_mode(error ? from : to, facts.st_mode);
    return error;
}

/* Goes on after a failure, and gives the first. */
static int move_entries(int from, int to) {
    DIR *folder = fdopendir(openat(from, ".", FOLDER));
    if (!folder) return errno;
    int first = 0;
    for (const char *leaf; (leaf = next_leaf(folder));) {
        int error = move_entry((struct name){from, leaf}, (struct name){to, leaf});
        if (!first && error != ENOENT) first = error;
    }
    closedir(folder);
    return first;
}

static int copy_attributes(int from, int to) {
    static char names[MAX_ATTRIBUTE], value[MAX_ATTRIBUTE];
    fremovexattr(to, "system.posix_acl_access"); /* inherited from the work folder */
    fremovexattr(to, "system.posix_acl_default");
    ssize_t size = flistxattr(from, names, sizeof names);
    for (char *name = names; name < names + size; name += strlen(name) + 1) {
        ssize_t length = fgetxattr(from, name, value, sizeof value);
        int error = error_of(length) ?: error_of(fsetxattr(to, name, value, length, 0));
        bool is_label = !strncmp(name, "security.", strlen("security.")); /* it gets its own */
        if (error && !is_label) return error;
    }
    return size < 0 && errno != ENOTSUP ? errno : 0;
}

/* Puts a new folder in the place of `old`, with its owner, attributes and entries. */
static int replace_folder(struct name name, int old, const struct stat *facts) {
    struct name replacement = {work_fd, "entries"};
    int new = -1, error = make_folder(replacement, &new);
    error = error ?: error_of(fchown(new, facts->st_uid, facts->st_gid)) ?: copy_attributes(old, new);
    error = error ?: move_entries(old, new) ?: move(replacement, name, 0);
    if (error) {
        move_entries(new, old);
        unlinkat(work_fd, replacement.leaf, AT_REMOVEDIR);
    }
    close(new);
    return error;
}

static int rebuild(struct name name, const struct stat *facts, int depth);

static int rebuild_lower(struct name name, const struct stat *facts, int depth) {
    if (depth > MAX_DEPTH) return ELOOP;
    DIR *folder = fdopendir(openat(name.folder, name.leaf, FOLDER));
    if (!folder) return errno;
    int error = 0;
    for (const char *leaf; !error && (leaf = next_leaf(folder));) {
        struct name entry = {dirfd(folder), leaf};
        struct stat found;
        if (look_up(entry, &found)) continue;
        if (is_mount_point(entry)) error = EBUSY;
        else if (S_ISDIR(found.st_mode)) error = rebuild(entry, &found, depth + 1);
        else error = copy_up_file(entry, &found);
    }
    error = error ?: replace_folder(name, dirfd(folder), facts);
    closedir(folder);
    return error;
}

static int rebuild(struct name name, const struct stat *facts, int depth) {
    bool is_locked = (facts->st_mode & S_IRWXU) != S_IRWXU;
    if (is_locked) set_mode(name, facts->st_mode | S_IRWXU);
    /* The work folder is never empty, so this moves nothing, but the overlay's refusal comes first. */
    int error = move(name, work, 0);
    bool is_lower = error == EXDEV;
    if (is_lower) error = rebuild_lower(name, facts, depth);
    else if (error == ENOTEMPTY || error == EEXIST) error = 0;
    if (is_lower || is_locked) set_mode(name, facts->st_mode);
    if (is_lower) set_times(name, facts);
    return error;
}

/* Entries that could not be moved back keep the work folder from being removed. */
static void remove_work_folder(void) {
    DIR *links = fdopendir(links_fd);
    for (const char *leaf; links && (leaf = next_leaf(links));) unlinkat(links_fd, leaf, 0);
    if (links) closedir(links);
    unlinkat(work_fd, "links", AT_REMOVEDIR);
    close(work_fd);
    unlinkat(work.folder, work.leaf, AT_REMOVEDIR);
}

static int make_movable(struct name name) {
    struct stat facts, merged;
    if (look_up(name, &facts) || !S_ISDIR(facts.st_mode) || is_mount_point(name)) return 0;
    /* Once it is copied up, a folder that has a lower part shows one link. */
    int error = copy_up(name, &facts) ?: look_up(name, &merged);
    if (error || merged.st_nlink > 1) return error;

    char leaf[48];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(leaf, sizeof leaf, ".fumehood-rename-%jx%08lx", (uintmax_t)now.tv_sec, now.tv_nsec);
    work = (struct name){name.folder, leaf};
    work_fd = links_fd = -1;
    error = make_folder(work, &work_fd) ?: make_folder((struct name){work_fd, "links"}, &links_fd);
    error = error ?: rebuild(name, &facts, 0);
    remove_work_folder();
    return error;
}

static bool is_plain_leaf(const char *leaf) {
    return *leaf && strcmp(leaf, ".") && strcmp(leaf, "..");
}

bool moves_overlay_folder(struct name from, struct name to, unsigned flags) {
    struct stat source, target;
    struct statfs system;
    if (flags > EXCHANGE || look_up(from, &source)) return false;
    if (!S_ISDIR(source.st_mode) && flags != EXCHANGE) return false;
    bool exists = !look_up(to, &target), is_folder = exists && S_ISDIR(target.st_mode);
    /* What the kernel will refuse anyway is not worth a copy. */
    if (flags == EXCHANGE ? !exists : exists && (flags == NO_REPLACE || !is_folder)) return false;
    return (S_ISDIR(source.st_mode) || is_folder) && is_plain_leaf(from.leaf) &&
           is_plain_leaf(to.leaf) && !fstatfs(from.folder, &system) &&
           system.f_type == OVERLAY_MAGIC && mount_of(from.folder, "") == mount_of(to.folder, "");
}

int prepare_rename(struct name from, struct name to, unsigned flags, void (*meanwhile)(void)) {
    after_file = meanwhile;
    int error = make_movable(from) ?: flags == EXCHANGE ? make_movable(to) : 0;
    /* After any other failure the kernel gives its own error, or EXDEV, on which `mv` copies. */
    return error == ENOSPC || error == EDQUOT ? -error : 0;
}
