/* Writing a file so that a transfer that ends early leaves the old one whole.
 *
 * The content is first *staged* in a file with no name, which the kernel frees however this
 * process ends. Once it is complete, it is renamed over its target, or copied into a target that
 * a rename cannot replace faithfully. A process stages one file at a time. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "files.h"
#include "volumes.h"

#define MAX_LINKS 40 /* as in the kernel */

static char temporary[2 * PATH_MAX + 32];
static volatile sig_atomic_t temporary_exists;

void remove_temporary(void) {
    if (temporary_exists) unlink(temporary);
    temporary_exists = false;
}

static void on_cancel(int signal) {
    remove_temporary();
    restore_modes();
    _exit(128 + signal);
}

static void allow_cancel(bool allowed) {
    sigset_t term;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    sigprocmask(allowed ? SIG_UNBLOCK : SIG_BLOCK, &term, NULL);
}

/* The host cancels an operation with SIGTERM. */
void handle_cancellation(void) {
    signal(SIGTERM, on_cancel);
    allow_cancel(true);
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 - path : 0;
}

/* A new name beside `path`, of the form that the workspace's mirror passes over. */
static const char *temporary_beside(const char *path) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    sprintf(temporary, "%.*s.fumehood-%04x%08x", folder_length(path), path, getpid() & 0xffff,
            (unsigned)now.tv_nsec);
    temporary_exists = true;
    return temporary;
}

/* Gives -1 if the folder cannot be written. `mode` is as for open. */
int stage_file(const char *path, mode_t mode) {
    static char folder[sizeof temporary];
    sprintf(folder, "%.*s.", folder_length(path), path);
    int fd = open(folder, O_RDWR | O_TMPFILE, mode);
    /* Not every file system has unnamed files. */
    if (fd < 0) fd = open(temporary_beside(path), O_RDWR | O_CREAT | O_EXCL, mode);
    if (fd < 0) temporary_exists = false;
    return fd;
}

bool stage_link(const char *path, const char *text) {
    temporary_exists = !symlink(text, temporary_beside(path));
    return temporary_exists;
}

static bool link_unnamed(int fd, const char *name) {
    char own[32];
    sprintf(own, "/proc/self/fd/%d", fd);
    return !linkat(AT_FDCWD, own, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
}

/* Gives the name of what is staged, which an unnamed file gets only now; or NULL. */
const char *name_staged(int fd, const char *path) {
    if (temporary_exists) return temporary;
    temporary_exists = link_unnamed(fd, temporary_beside(path));
    return temporary_exists ? temporary : NULL;
}

bool rename_staged(int fd, const char *path) {
    if (!name_staged(fd, path) || rename(temporary, path)) return false;
    temporary_exists = false;
    return true;
}

/* Where the links at the end of `path` lead, whether or not anything is there. */
static const char *follow_links(const char *path) {
    static char found[2 * PATH_MAX], text[PATH_MAX];
    errno = ENAMETOOLONG;
    if (strlen(path) >= PATH_MAX) give_up(path);
    strcpy(found, path);
    ssize_t length;
    for (int links = 0; (length = readlink(found, text, sizeof text - 1)) > 0; links++) {
        if (links == MAX_LINKS) errno = ELOOP, give_up(path);
        text[length] = '\0';
        strcpy(found + (*text == '/' ? 0 : folder_length(found)), text);
        if (strlen(found) >= PATH_MAX) errno = ENAMETOOLONG, give_up(path);
    }
    return found;
}

struct replacement begin_replacement(const char *path, unsigned how) {
    struct replacement file = {.path = path, .target = how & FOLLOW_LINKS ? follow_links(path) : path};
    if (!*path) errno = ENOENT, give_up(path);
    if (!file.target[folder_length(file.target)]) errno = EISDIR, give_up(path);
    bool exists = !lstat(file.target, &file.old);
    if (!exists && errno != ENOENT) give_up(path);
    if (exists && !S_ISLNK(file.old.st_mode)) {
        errno = S_ISDIR(file.old.st_mode) ? EISDIR : ENXIO;
        if (!S_ISREG(file.old.st_mode)) give_up(path);
        file.overwrites = !access(file.target, W_OK);
        if (!file.overwrites && !(errno == EACCES && how & REPLACE_READ_ONLY)) give_up(path);
    }
    file.fd = stage_file(file.target, file.overwrites ? 0600 : 0666);
    file.is_beside = file.fd >= 0;
    if (!file.is_beside && file.overwrites) {
        file.fd = open("/tmp", O_RDWR | O_TMPFILE, 0600);
        if (file.fd < 0) file.fd = memfd_create("staged", 0);
    }
    if (file.fd < 0) give_up(path);
    return file;
}

/* An access control list is one of these. A security label is not: a new file gets its own. */
static bool has_attributes(const char *path) {
    char names[1024];
    ssize_t size = llistxattr(path, names, sizeof names);
    for (ssize_t at = 0; at < size; at += strlen(names + at) + 1)
        if (strncmp(names + at, "security.", strlen("security."))) return true;
    return size < 0 && errno == ERANGE;
}

/* Gives the staged file the old one's owner and mode. False if a rename would still lose
 * something: the old file's other names, or its extended attributes. */
static bool take_over_identity(const struct replacement *file) {
    const struct stat *old = &file->old;
    struct stat new;
    if (old->st_nlink > 1 || has_attributes(file->target) || fstat(file->fd, &new)) return false;
    bool same_owner = new.st_uid == old->st_uid && new.st_gid == old->st_gid;
    return (same_owner || !fchown(file->fd, old->st_uid, old->st_gid)) &&
           !fchmod(file->fd, old->st_mode & 01777);
}

/* These fail on another user's file, which keeps its own. */
static void set_mode_and_time(int fd, const struct entry *entry) {
    if (!entry) return;
    fchmod(fd, entry->mode & 0777);
    futimens(fd, (struct timespec[]){{0, UTIME_OMIT}, modified_time(entry)});
}

/* Room is reserved first, and a cancellation waits, so that the copy does not stop halfway. */
static void copy_into_target(const struct replacement *file, const struct entry *entry) {
    static char chunk[MAX_OUTPUT];
    struct stat old;
    allow_cancel(false);
    remove_temporary();
    off_t size = lseek(file->fd, 0, SEEK_END);
    int flags = O_WRONLY | O_NOFOLLOW | (file->overwrites ? 0 : O_CREAT);
    int fd = open_regular(AT_FDCWD, file->target, flags, &old);
    if (fd < 0 || size < 0) give_up(file->path);
    if (size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) && (errno == ENOSPC || errno == EDQUOT))
        give_up(file->path);
    for (off_t at = 0, length; at < size; at += length)
        if ((length = pread(file->fd, chunk, sizeof chunk, at)) <= 0 ||
            (length = write(fd, chunk, length)) <= 0)
            give_up(file->path);
    if (old.st_size > size && ftruncate(fd, size)) give_up(file->path);
    set_mode_and_time(fd, entry);
    if (close(fd)) give_up(file->path);
    allow_cancel(true);
}

/* `entry`, unless it is NULL, gives the file's mode and time. */
void finish_replacement(const struct replacement *file, const struct entry *entry) {
    /* A network file system reports a failed write only at a close. */
    if (close(dup(file->fd))) give_up(file->path);
    bool may_rename = file->is_beside && (!file->overwrites || take_over_identity(file));
    if (may_rename) set_mode_and_time(file->fd, entry);
    bool is_linked = !file->old.st_mode && !temporary_exists && link_unnamed(file->fd, file->target);
    /* A rename is refused at a mount point, and by the write broker in a protected folder. */
    if (!is_linked && !(may_rename && rename_staged(file->fd, file->target))) {
        if (!file->overwrites && file->old.st_mode) unlink(file->target);
        copy_into_target(file, entry);
    }
    close(file->fd);
}
