/* Opens paths of any length, and walks trees of any depth. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tool.h"

/* The kernel's values, defined here because C libraries disagree on which header has them. */
enum { NO_MOUNTS = 0x01, NO_SYMLINKS = 0x04, BENEATH = 0x08 };
struct open_request { uint64_t flags, mode, resolve; };
struct kernel_dirent { uint64_t inode, next; uint16_t length; uint8_t type; char name[]; };

/* Folders deeper than this are closed on the way down, and opened again as "..". */
enum { OPEN_LEVELS = 32 };

int open_beneath(int folder, const char *path, int flags) {
    if (!(flags & O_PATH)) flags |= O_NONBLOCK | O_NOCTTY; /* it may have become a FIFO */
    struct open_request request = {flags, 0, NO_MOUNTS | NO_SYMLINKS | BENEATH};
    return syscall(SYS_openat2, folder, path, &request, sizeof request);
}

static int open_long_path(int top, char *path) {
    int folder = top;
    for (;;) {
        char *cut = strnlen(path, PATH_MAX) < PATH_MAX ? NULL : memrchr(path, '/', PATH_MAX);
        if (cut) *cut = '\0';
        int next = open_beneath(folder, path, O_PATH | O_DIRECTORY);
        if (folder != top) close(folder);
        if (cut) *cut = '/';
        if (!cut || next < 0) return next;
        folder = next;
        path = cut + 1;
    }
}

int seek_parent(Cursor *cursor, const char *path, const char **name) {
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : *path ? path : ".";
    if (!slash) return cursor->top;
    size_t length = slash - path;
    if (cursor->folder >= 0) {
        if (cursor->path.length == length && !memcmp(cursor->path.bytes, path, length))
            return cursor->folder;
        close(cursor->folder);
    }
    cursor->path.length = 0;
    append(&cursor->path, path, length);
    return cursor->folder = open_long_path(cursor->top, cursor->path.bytes);
}

int open_at_cursor(Cursor *cursor, const char *path, int flags) {
    const char *name;
    int parent = seek_parent(cursor, path, &name);
    return parent < 0 ? -1 : open_beneath(parent, name, flags);
}

void close_cursor(Cursor *cursor) {
    if (cursor->folder >= 0) close(cursor->folder);
    free(cursor->path.bytes);
}

typedef struct Level {
    struct Level *parent;
    const char *name;
    int fd;
    ino_t inode; /* noted when fd is closed */
    size_t depth, path_length, next;
    Buffer names;
} Level;

Buffer walked;

void read_names(int fd, Buffer *names) {
    static _Alignas(8) char block[1 << 16];
    for (long got; (got = syscall(SYS_getdents64, fd, block, sizeof block));) {
        if (got < 0 && errno == ENOENT) return; /* it was removed meanwhile */
        must(got, walked.bytes);
        for (long at = 0; at < got;) {
            struct kernel_dirent *entry = (struct kernel_dirent *)(block + at);
            at += entry->length;
            if (!strcmp(entry->name, ".") || !strcmp(entry->name, "..")) continue;
            append(names, &entry->type, 1);
            append(names, entry->name, strlen(entry->name) + 1);
        }
    }
}

/* Visits one name. Returns the level to go on in: a new one, if that was a folder. */
static Level *visit(Level *level, const char *name, int type, const Visitor *visitor) {
    bool may_be_folder = type == DT_DIR || type == DT_UNKNOWN;
    if (may_be_folder && visitor->before_folder) visitor->before_folder(level->fd, name);
    int fd = may_be_folder ? open_beneath(level->fd, name, O_RDONLY | O_DIRECTORY) : -1;
    if (!may_be_folder || (fd < 0 && (errno == ENOTDIR || errno == ELOOP))) {
        visitor->file(level->fd, name);
        return level;
    }
    visitor->folder(level->fd, name, fd);
    if (fd < 0) return level;
    Level *child = malloc(sizeof *child);
    if (!child) fail(name);
    *child = (Level){level, name, fd, 0, level->depth + 1, walked.length, 0, {0}};
    (visitor->names ? visitor->names : read_names)(fd, &child->names);
    if (level->depth > OPEN_LEVELS) {
        struct stat facts;
        must(fstat(level->fd, &facts), name);
        level->inode = facts.st_ino;
        close(level->fd);
        level->fd = -1;
    }
    return child;
}

/* If a deep folder was moved meanwhile, ".." leads elsewhere. Then the rest of every closed level
 * is passed over. */
static Level *go_up(Level *level, const Visitor *visitor) {
    Level *parent = level->parent;
    if (parent->fd < 0 && level->fd >= 0) {
        struct stat facts;
        int fd = openat(level->fd, "..", O_PATH | O_DIRECTORY);
        if (fd >= 0 && !fstat(fd, &facts) && facts.st_ino == parent->inode) parent->fd = fd;
        else close(fd);
    }
    close(level->fd);
    if (parent->fd >= 0 && visitor->leave) visitor->leave(parent->fd, level->name);
    free(level->names.bytes);
    free(level);
    return parent;
}

void walk(int parent, const char *name, const Visitor *visitor) {
    Level outside = {.fd = parent};
    walked.length = 0;
    append(&walked, "", 0);
    Level *level = visit(&outside, name, DT_UNKNOWN, visitor);
    while (level != &outside) {
        if (level->fd < 0 || level->next == level->names.length) {
            level = go_up(level, visitor);
            continue;
        }
        const char *entry = level->names.bytes + level->next;
        size_t length = strlen(entry + 1);
        level->next += length + 2;
        walked.length = level->path_length;
        if (walked.length) append(&walked, "", 1);
        append(&walked, entry + 1, length);
        if (!visitor->skips || !visitor->skips()) level = visit(level, entry + 1, *entry, visitor);
    }
}
