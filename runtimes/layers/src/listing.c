/* Lists a tree, and describes some of its paths. runtimes/layers/tracking.py has the formats. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "tool.h"

enum { TMPFS = 0x01021994, MAX_XATTR_BYTES = 1 << 16, REMEMBERED_FOLDERS = 16381 };

static struct {
    bool is_upper, reads_contents;
    Buffer left_out; /* sorted pointers to paths, each of which ends at a slash */
    uint64_t bytes;
    struct timespec began; /* by the clock that files get their times from */
} listing;

static uint64_t mix(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * 0x9e3779b97f4a7c15;
    return digest ^ digest >> 32;
}

static uint64_t mix_contents(uint64_t digest, int parent, const char *name) {
    static uint64_t block[1 << 13];
    int fd = open_beneath(parent, name, O_RDONLY);
    if (fd < 0) return digest;
    ssize_t got = sizeof block;
    for (off_t at = 0; got == sizeof block && (at = lseek(fd, at, SEEK_DATA)) >= 0; at += got) {
        got = must(pread(fd, block, sizeof block, at), name);
        memset((char *)block + got, 0, -got & 7);
        digest = mix(digest, at);
        for (ssize_t i = 0; i < (got + 7) / 8; i++) digest = mix(digest, block[i]);
    }
    close(fd);
    return digest;
}

static uint64_t digest_of(const struct stat *facts) {
    uint64_t digest = mix(mix(0, facts->st_mode), facts->st_size);
    digest = mix(mix(digest, facts->st_ctim.tv_sec), facts->st_ctim.tv_nsec);
    return mix(mix(digest, facts->st_mtim.tv_sec), facts->st_mtim.tv_nsec);
}

static void add_line(char kind, uint64_t inode, uint64_t digest) {
    if (walked.length > MAX_PATH_BYTES) {
        errno = TOO_LONG;
        fail(walked.bytes);
    }
    char stamp[34] = {kind, [33] = '/'};
    for (int i = 16; i; i--, inode >>= 4, digest >>= 4) {
        stamp[i] = "0123456789abcdef"[inode & 15];
        stamp[16 + i] = "0123456789abcdef"[digest & 15];
    }
    append(&reply, walked.bytes, walked.length);
    append(&reply, stamp, sizeof stamp);
}

static bool is_absent(void) { return errno == ENOENT || (errno == EACCES && !listing.is_upper); }

static void list_file(int parent, const char *name) {
    struct stat facts;
    if (fstatat(parent, name, &facts, AT_SYMLINK_NOFOLLOW)) {
        if (!is_absent()) fail(name);
    } else if (S_ISREG(facts.st_mode) || S_ISLNK(facts.st_mode) || S_ISFIFO(facts.st_mode)) {
        uint64_t digest = digest_of(&facts);
        if (listing.reads_contents && S_ISREG(facts.st_mode) && facts.st_size)
            digest = mix_contents(digest, parent, name);
        listing.bytes += facts.st_size;
        add_line('f', facts.st_ino, digest);
    } else if (listing.is_upper) {
        /* Whiteouts share an inode, so their times mean nothing. A socket hides a lower file too. */
        add_line('w', 0, 0);
    }
}

/* To read its folders takes as long as the rest of a listing. So the next listing of the same upper
 * reuses the names of a folder whose ctime is the same, and is too old to be given again. */
static void recall_names(int fd, Buffer *names) {
    static struct Folder { ino_t inode; uint64_t digest; Buffer names; } folders[REMEMBERED_FOLDERS];
    struct stat facts;
    must(fstat(fd, &facts), walked.bytes);
    struct Folder *known = &folders[facts.st_ino % REMEMBERED_FOLDERS];
    if (known->inode != facts.st_ino || known->digest != digest_of(&facts)) {
        struct timespec changed = facts.st_ctim, began = listing.began;
        bool is_old = changed.tv_sec < began.tv_sec ||
                      (changed.tv_sec == began.tv_sec && changed.tv_nsec &&
                       changed.tv_nsec < began.tv_nsec);
        known->inode = is_old ? facts.st_ino : 0;
        known->digest = digest_of(&facts);
        known->names.length = 0;
        read_names(fd, &known->names);
    }
    if (known->names.length) append(names, known->names.bytes, known->names.length);
}

static void list_folder(int parent, const char *name, int fd) {
    struct stat facts;
    if (fd < 0) {
        bool is_mount = errno == EXDEV; /* it is shown as an empty folder */
        if (!is_mount && !is_absent()) fail(name);
        if (is_mount && !fstatat(parent, name, &facts, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT))
            add_line(S_ISDIR(facts.st_mode) ? 'd' : 'f', 0, facts.st_mode);
        return;
    }
    must(fstat(fd, &facts), name);
    char mark = 0;
    if (listing.is_upper) fgetxattr(fd, "user.overlay.opaque", &mark, 1);
    add_line(mark == 'y' ? 'o' : 'd', facts.st_ino, digest_of(&facts));
}

static int compare_with_walked(const void *unused, const void *member) {
    (void)unused;
    const unsigned char *path = *(const unsigned char **)member;
    for (size_t i = 0; i < walked.length; i++) {
        if (path[i] == '/') return 1;
        int order = (unsigned char)walked.bytes[i] - path[i];
        if (order) return order;
    }
    return path[walked.length] == '/' ? 0 : -1;
}

static bool is_left_out(void) {
    size_t count = listing.left_out.length / sizeof(char *);
    return count && bsearch("", listing.left_out.bytes, count, sizeof(char *), compare_with_walked);
}

void list_tree(Request *request) {
    struct statfs system;
    must(fstatfs(request->top, &system), "");
    listing.is_upper = request->flags & IS_UPPER;
    /* On a tmpfs, a write through a mapping may change no time at all. */
    listing.reads_contents = listing.is_upper && system.f_type == TMPFS;
    listing.bytes = listing.left_out.length = 0;
    for (char *at = request->body; at < request->end; at = memchr(at, '/', request->end - at) + 1)
        append(&listing.left_out, &at, sizeof at);
    clock_gettime(CLOCK_REALTIME_COARSE, &listing.began);
    Visitor visitor = {is_left_out, list_file, list_folder, NULL, NULL};
    if (listing.is_upper) visitor.names = recall_names;
    walk(request->top, ".", &visitor);
    append(&reply, &listing.bytes, sizeof listing.bytes);
}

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
