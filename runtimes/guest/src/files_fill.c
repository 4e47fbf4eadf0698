/* Lays the host's items over a volume, before any command has run. No link is followed. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "files.h"
#include "volumes.h"

#define BILLION 1000000000

static char path[PATH_MAX], link_text[PATH_MAX];
static struct paths mounts;
static int top;

static void check(bool is_done) {
    if (!is_done) give_up(path);
}

/* Gives the folder that holds `path`, or -1. It stays open, since the next item often shares it. */
static int open_parent(const char *leaf) {
    static char last[PATH_MAX];
    static int fd = -1;
    size_t length = leaf - path;
    if (fd >= 0 && strlen(last) == length && !memcmp(last, path, length)) return fd;
    if (fd >= 0) close(fd);
    snprintf(last, length + 1, "%s", path);
    fd = dup(top);
    for (char *part = last, *slash; fd >= 0 && (slash = strchr(part, '/')); part = slash + 1) {
        *slash = '\0';
        int inner = openat(fd, part, O_PATH | O_DIRECTORY | O_NOFOLLOW), error = errno;
        *slash = '/';
        close(fd);
        fd = inner, errno = error;
    }
    return fd;
}

static void remove_entry(int folder, const char *leaf);

static void empty_folder(int parent, const char *leaf) {
    DIR *folder = fdopendir(openat(parent, leaf, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
    check(folder);
    char *end = path + strlen(path);
    for (struct dirent *found; *end = '\0', (found = readdir(folder));) {
        if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, "..")) continue;
        snprintf(end, path + sizeof path - end, end == path ? "%s" : "/%s", found->d_name);
        if (!has_path(&mounts, path)) remove_entry(dirfd(folder), found->d_name);
    }
    closedir(folder);
}

/* A folder stays if something is mounted in it. */
static void remove_entry(int folder, const char *leaf) {
    struct stat facts;
    if (fstatat(folder, leaf, &facts, AT_SYMLINK_NOFOLLOW)) return check(errno == ENOENT);
    if (!S_ISDIR(facts.st_mode)) return check(!unlinkat(folder, leaf, 0));
    if (~facts.st_mode & 0700) fchmodat(folder, leaf, facts.st_mode | 0700, 0);
    empty_folder(folder, leaf);
    check(!unlinkat(folder, leaf, AT_REMOVEDIR) || errno == ENOTEMPTY);
}

/* Not every file system has attributes, and a file capability takes a right that root lacks. */
static void set_attributes(int fd, const char *next, const char *end) {
    for (uint32_t size; next < end; next += size) {
        const char *name = next;
        next += strlen(name) + 1;
        memcpy(&size, next, sizeof size);
        next += sizeof size;
        check(!fsetxattr(fd, name, next, size, 0) || errno == ENOTSUP || errno == EPERM ||
              errno == EINVAL || errno == EACCES);
    }
}

/* In this order, because a new owner clears the set-id bits, and attributes need write access. */
static void set_status(int folder, const char *leaf, const struct item *item, const char *attributes) {
    struct stat facts;
    bool is_optional = item->flags & IS_OPTIONAL;
    check(!fstatat(folder, leaf, &facts, AT_SYMLINK_NOFOLLOW));
    if (facts.st_uid != item->uid || facts.st_gid != item->gid)
        check(!fchownat(folder, leaf, item->uid, item->gid, AT_SYMLINK_NOFOLLOW) || is_optional);
    if (item->attributes_length && (S_ISREG(item->mode) || S_ISDIR(item->mode))) {
        int fd = openat(folder, leaf, O_RDONLY | O_NOFOLLOW);
        if (fd >= 0) set_attributes(fd, attributes, attributes + item->attributes_length), close(fd);
    }
    if (!S_ISLNK(item->mode) && facts.st_mode != item->mode)
        check(!fchmodat(folder, leaf, item->mode & 07777, 0) || is_optional);
    int64_t part = (item->modified_ns % BILLION + BILLION) % BILLION;
    struct timespec times[] = {{0, UTIME_OMIT}, {(item->modified_ns - part) / BILLION, part}};
    check(!utimensat(folder, leaf, times, AT_SYMLINK_NOFOLLOW) || S_ISDIR(item->mode));
}

static void make_file(int folder, const char *leaf, const struct item *item) {
    int fd = openat(folder, leaf, O_WRONLY | O_CREAT | O_EXCL, 0600);
    check(fd >= 0);
    uint64_t at = 0;
    for (struct extent extent; take_exactly(&extent, sizeof extent), extent.length;) {
        if (extent.offset != at) check(lseek(fd, extent.offset, SEEK_SET) >= 0);
        take_content(fd, extent.length, path);
        at = extent.offset + extent.length;
    }
    check((at == item->size || !ftruncate(fd, item->size)) && !close(fd));
}

static void lay_item(const struct item *item, const char *attributes) {
    const char *slash = strrchr(path, '/');
    int folder = open_parent(slash ? slash + 1 : path);
    char leaf[NAME_MAX + 1];
    snprintf(leaf, sizeof leaf, "%.*s", NAME_MAX, slash ? slash + 1 : *path ? path : ".");
    struct stat old;
    bool exists = folder >= 0 && !fstatat(folder, leaf, &old, AT_SYMLINK_NOFOLLOW);
    bool is_folder = exists && S_ISDIR(old.st_mode);
    if (item->flags & IS_FINAL) return is_folder ? set_status(folder, leaf, item, attributes) : (void)0;
    if (!item->mode) return exists ? remove_entry(folder, leaf) : (void)0;
    check(folder >= 0);
    if (S_ISDIR(item->mode) && is_folder) {
        if (~old.st_mode & 0700) fchmodat(folder, leaf, old.st_mode | 0700, 0);
        if (item->flags & IS_OPAQUE) empty_folder(folder, leaf);
        return;
    }
    if (exists) remove_entry(folder, leaf);
    if (S_ISDIR(item->mode)) return check(!mkdirat(folder, leaf, 0700));
    if (item->flags & IS_HARD_LINK) return check(!linkat(top, link_text, folder, leaf, 0));
    if (S_ISREG(item->mode)) make_file(folder, leaf, item);
    else if (S_ISLNK(item->mode)) check(!symlinkat(link_text, folder, leaf));
    else check(!mkfifoat(folder, leaf, 0600));
    set_status(folder, leaf, item, attributes);
}

static void take_text(char *text, size_t length) {
    errno = ENAMETOOLONG;
    check(length < PATH_MAX);
    take_exactly(text, length);
    text[length] = '\0';
}

/* The host sends the mount points, and then the items. One with mode 0 removes its path. */
void fill_volume(const char *root) {
    if ((top = open(root, O_PATH | O_DIRECTORY)) < 0) give_up(root);
    mounts = take_paths();
    for (struct item item; take_exactly(&item, sizeof item), !(item.flags & IS_LAST);) {
        take_text(path, item.path_length);
        take_text(link_text, item.link_length);
        char *attributes = calloc(item.attributes_length + 1, 1);
        check(attributes);
        take_exactly(attributes, item.attributes_length);
        lay_item(&item, attributes);
        free(attributes);
    }
}
