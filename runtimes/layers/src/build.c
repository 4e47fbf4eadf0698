/* Makes an unpacked layer in a private folder, from a list of steps that unpacking.py writes. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tool.h"

#define CLONE_FILE _IOW(0x94, 9, int)
#define OVERLAY "user.overlay."
enum { WHOLE_FILE = -1, CHUNK_BYTES = 1 << 25, SPARE_BYTES = 1 << 27 };

/* After it come the path, another string, and the extended attributes. */
typedef struct {
    uint32_t kind, mode, uid, gid;
    int64_t size, offset, modified, modified_ns, xattrs_length;
} Fields;

typedef struct {
    Fields fields;
    const char *path, *other, *xattrs, *name;
    int parent;
} Step;

static struct {
    Cursor made, source, linked;
    bool is_live, may_link, may_clone, may_copy_range;
    int64_t index, unchecked_bytes;
} build;

/* Tells the caller that a live file had another size by now, or -1 if it was gone. */
static void report(int64_t size) { append(&reply, (int64_t[]){build.index, size}, 16); }

static void fail_to_mark(const char *path) {
    if (errno == EPERM || errno == EOPNOTSUPP || errno == EINVAL) errno = NO_MARKS;
    fail(path);
}

static void make_whiteout(const Step *step) {
    if (mknodat(step->parent, step->name, S_IFCHR, 0)) fail_to_mark(step->path);
}

static void set_xattrs(const Step *step, int fd) {
    for (const char *name = step->xattrs; name < step->xattrs + step->fields.xattrs_length;) {
        uint32_t size;
        const char *value = name + strlen(name) + 1 + sizeof size;
        memcpy(&size, value - sizeof size, sizeof size);
        /* The manifest keeps an attribute that this file system cannot. */
        if (fsetxattr(fd, name, value, size, 0) && !strcmp(name, OVERLAY "opaque"))
            fail_to_mark(step->path);
        name = value + size;
    }
}

/* In this order, since a new owner clears set-id bits and capabilities. fd may be -1. */
static void set_attributes(const Step *step, int fd) {
    const Fields *wanted = &step->fields;
    struct timespec time = {wanted->modified, wanted->modified_ns}, times[] = {time, time};
    must(fchownat(step->parent, step->name, wanted->uid, wanted->gid, AT_SYMLINK_NOFOLLOW),
         step->path);
    if (fd >= 0) set_xattrs(step, fd);
    if (wanted->kind != 'l') must(fchmodat(step->parent, step->name, wanted->mode, 0), step->path);
    must(utimensat(step->parent, step->name, times, AT_SYMLINK_NOFOLLOW), step->path);
}

/* A large copy stops short of filling the host's disk. */
static void count_copied(const Step *step, int to, off_t bytes) {
    if ((build.unchecked_bytes += bytes) < CHUNK_BYTES) return;
    build.unchecked_bytes = 0;
    exit_if_abandoned();
    struct statvfs disk;
    must(fstatvfs(to, &disk), step->path);
    errno = ENOSPC;
    if (disk.f_blocks && disk.f_bavail * disk.f_frsize < SPARE_BYTES) fail(step->path);
}

static void copy_range(const Step *step, int from, off_t start, off_t end, int to) {
    while (start < end) {
        size_t length = end - start < CHUNK_BYTES ? end - start : CHUNK_BYTES;
        ssize_t done = -1;
        if (build.may_copy_range) done = copy_file_range(from, &start, to, NULL, length, 0);
        if (done < 0) {
            build.may_copy_range = false;
            done = must(sendfile(to, from, &start, length), step->path);
        }
        if (done == 0) return; /* a live file was cut short */
        count_copied(step, to, done);
    }
}

static void copy_keeping_holes(const Step *step, int from, off_t first, off_t size, int to) {
    off_t end = first + size;
    for (off_t at = first, hole; at < end; at = hole) {
        at = lseek(from, at, SEEK_DATA);
        if (at < 0 && errno != ENXIO) fail(step->path);
        if (at < 0 || at >= end || (hole = lseek(from, at, SEEK_HOLE)) < 0) break;
        if (at > first) must(lseek(to, at - first, SEEK_SET), step->path);
        copy_range(step, from, at, hole < end ? hole : end, to);
    }
    if (lseek(to, 0, SEEK_CUR) != size) must(ftruncate(to, size), step->path);
}

/* A file that has more than a plain mode is copied: a kill must not leave its source stripped. */
static bool link_from_source(const Step *step) {
    if (!build.may_link || step->fields.xattrs_length || step->fields.mode & 06000) return false;
    const char *name;
    int parent = seek_parent(&build.source, step->other, &name);
    if (parent < 0 || linkat(parent, name, step->parent, step->name, 0)) return false;
    must(fchownat(step->parent, step->name, step->fields.uid, step->fields.gid, AT_SYMLINK_NOFOLLOW),
         step->path);
    return true;
}

static void make_file(const Step *step) {
    if (link_from_source(step)) return;
    struct stat facts;
    int from = open_at_cursor(&build.source, step->other, O_RDONLY);
    if (from < 0 || fstat(from, &facts) || !S_ISREG(facts.st_mode)) {
        if (from >= 0) errno = ENOENT;
        bool is_gone = errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES;
        if (!build.is_live || !is_gone) fail(step->other);
        close(from);
        make_whiteout(step);
        report(-1);
        return;
    }
    bool is_whole = step->fields.offset == WHOLE_FILE;
    off_t size = is_whole ? facts.st_size : step->fields.size;
    if (size != step->fields.size) report(size);
    int to = must(openat(step->parent, step->name, O_WRONLY | O_CREAT | O_EXCL, 0600), step->path);
    if (is_whole && size && build.may_clone) build.may_clone = !ioctl(to, CLONE_FILE, from);
    if (is_whole && size && build.may_clone) must(ftruncate(to, size), step->path);
    else copy_keeping_holes(step, from, is_whole ? 0 : step->fields.offset, size, to);
    set_attributes(step, to);
    close(from);
    must(close(to), step->path);
}

static void make_hard_link(const Step *step) {
    const char *name;
    int parent = must(seek_parent(&build.linked, step->other, &name), step->other);
    must(linkat(parent, name, step->parent, step->name, 0), step->path);
}

static void finish_folder(const Step *step) {
    int fd = must(open_beneath(step->parent, step->name, O_RDONLY | O_DIRECTORY), step->path);
    set_attributes(step, fd);
    close(fd);
}

static void run(const Step *step) {
    switch (step->fields.kind) {
    case 'd': must(mkdirat(step->parent, step->name, 0700), step->path); return;
    case 'D': finish_folder(step); return;
    case 'f': make_file(step); return;
    case 'h': make_hard_link(step); return;
    case 'w': make_whiteout(step); return;
    case 'l': must(symlinkat(step->other, step->parent, step->name), step->path); break;
    case 'p': must(mknodat(step->parent, step->name, S_IFIFO | 0600, 0), step->path); break;
    }
    set_attributes(step, -1);
}

void build_tree(Request *request) {
    build.made = build.linked = (Cursor){.top = request->top, .folder = -1};
    build.source = (Cursor){.top = request->source, .folder = -1};
    build.is_live = request->flags & IS_LIVE;
    build.may_link = request->flags & MAY_LINK;
    build.may_clone = build.may_copy_range = true;
    build.unchecked_bytes = 0;
    for (build.index = 0; request->body < request->end; build.index++) {
        Step step;
        memcpy(&step.fields, request->body, sizeof step.fields);
        request->body += sizeof step.fields;
        step.path = take_string(request);
        step.other = take_string(request);
        step.xattrs = request->body;
        request->body += step.fields.xattrs_length;
        step.parent = must(seek_parent(&build.made, step.path, &step.name), step.path);
        exit_if_abandoned();
        run(&step);
    }
    close_cursor(&build.made);
    close_cursor(&build.source);
    close_cursor(&build.linked);
}
