/* Describes some paths of a tree in full. runtimes/layers/tracking.py reads the reply. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tool.h"

enum { MAX_XATTR_BYTES = 1 << 16 };

typedef struct {
    uint32_t error, mode, uid, gid;
    uint64_t links, inode, size;
    int64_t modified, modified_ns, changed, changed_ns;
    uint64_t extra_length; /* of what follows: a link's text, or the extended attributes */
} Description;

static void append_xattrs(int fd) {
    static char names[MAX_XATTR_BYTES], value[MAX_XATTR_BYTES];
    ssize_t length = flistxattr(fd, names, sizeof names);
    for (char *name = names; name < names + length; name += strlen(name) + 1) {
        int32_t size = fgetxattr(fd, name, value, sizeof value);
        if (size < 0) continue;
        append(&reply, name, strlen(name) + 1);
        append(&reply, &size, sizeof size);
        append(&reply, value, size);
    }
}

/* A write to a mapped page that is dirty already changes no time. Once the page has been written
 * back, the next one does. A lease is granted only if nobody has the file open for writing, which
 * spares the disk; but it could disturb a host program, so a live folder gets none. */
static void expose_mapped_writes(int fd, uint32_t flags) {
    if (flags & MAY_LINK || (flags & IS_UPPER && !fcntl(fd, F_SETLEASE, F_RDLCK))) return;
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
}

static bool describe(Cursor *cursor, const char *path, uint32_t flags, struct stat *facts) {
    const char *name;
    int parent = seek_parent(cursor, path, &name);
    if (parent < 0 || fstatat(parent, name, facts, AT_SYMLINK_NOFOLLOW)) return false;
    if (S_ISLNK(facts->st_mode)) {
        char text[PATH_MAX];
        ssize_t length = readlinkat(parent, name, text, sizeof text);
        if (length < 0) return false;
        append(&reply, text, length);
    } else if (S_ISREG(facts->st_mode) || S_ISDIR(facts->st_mode)) {
        int fd = open_beneath(parent, name, O_RDONLY);
        if (fd < 0) return errno == EXDEV && S_ISDIR(facts->st_mode);
        append_xattrs(fd);
        if (S_ISREG(facts->st_mode)) expose_mapped_writes(fd, flags);
        close(fd);
    }
    return true;
}

void describe_paths(Request *request) {
    Cursor cursor = {.top = request->top, .folder = -1};
    while (request->body < request->end) {
        size_t start = reply.length;
        append(&reply, &(Description){0}, sizeof(Description));
        struct stat facts = {0};
        int error = describe(&cursor, take_string(request), request->flags, &facts) ? 0 : errno;
        Description description = {
            error,
            facts.st_mode,
            facts.st_uid,
            facts.st_gid,
            facts.st_nlink,
            facts.st_ino,
            facts.st_size,
            facts.st_mtim.tv_sec,
            facts.st_mtim.tv_nsec,
            facts.st_ctim.tv_sec,
            facts.st_ctim.tv_nsec,
            reply.length - start - sizeof description,
        };
        memcpy(reply.bytes + start, &description, sizeof description);
    }
    close_cursor(&cursor);
}
