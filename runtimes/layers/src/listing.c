/* Lists a tree. runtimes/layers/tracking.py has the format. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "tool.h"

enum { TMPFS = 0x01021994, STAMP_BYTES = 34, REMEMBERED_FOLDERS = 16381 };
enum { BATCH_FILES = 1 << 15, BATCH_FOLDERS = 256, FILES_PER_TURN = 64 };
enum { MAX_THREADS = 4, FILES_PER_THREAD = 500 };

static struct {
    bool is_upper, reads_contents;
    Buffer left_out; /* sorted pointers to paths, each of which ends at a slash */
    _Atomic uint64_t bytes;
    size_t most_folders;   /* to keep open in a batch */
    struct timespec began; /* by the clock that files get their times from */
} listing;

/* Most of the time goes to lstat. So the walk leaves each file's stamp blank, and several threads
 * fill in a batch of them. */
typedef struct {
    int folder;
    uint32_t line, name, stamp; /* offsets in the reply */
} Blank;

static struct {
    Blank files[BATCH_FILES];
    int folders[BATCH_FOLDERS];
    size_t file_count, folder_count;
    bool has_current_folder; /* the last of `folders` is the one that the walk is in */
    atomic_size_t next;
} batch;

static uint64_t mix(uint64_t digest, uint64_t word) {
    digest = (digest ^ word) * 0x9e3779b97f4a7c15;
    return digest ^ digest >> 32;
}

static uint64_t mix_contents(uint64_t digest, int parent, const char *name) {
    uint64_t block[1 << 12];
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

static void write_stamp(char *stamp, char kind, uint64_t inode, uint64_t digest) {
    for (int i = 16; i; i--, inode >>= 4, digest >>= 4) {
        stamp[i] = "0123456789abcdef"[inode & 15];
        stamp[16 + i] = "0123456789abcdef"[digest & 15];
    }
    stamp[0] = kind;
}

/* Returns its blank stamp, whose first NUL ends the path's last name. */
static char *add_line(void) {
    if (walked.length > MAX_PATH_BYTES) {
        errno = TOO_LONG;
        fail(walked.bytes);
    }
    append(&reply, walked.bytes, walked.length);
    append(&reply, (char[STAMP_BYTES]){[STAMP_BYTES - 1] = '/'}, STAMP_BYTES);
    return reply.bytes + reply.length - STAMP_BYTES;
}

static bool is_absent(void) { return errno == ENOENT || (errno == EACCES && !listing.is_upper); }

/* Returns the file's size. The stamp stays blank if the file is not to be listed. */
static uint64_t fill_blank(const Blank *blank) {
    char *name = reply.bytes + blank->name, *stamp = reply.bytes + blank->stamp;
    struct stat facts;
    if (fstatat(blank->folder, name, &facts, AT_SYMLINK_NOFOLLOW)) {
        if (!is_absent()) fail(name);
    } else if (S_ISREG(facts.st_mode) || S_ISLNK(facts.st_mode) || S_ISFIFO(facts.st_mode)) {
        uint64_t digest = digest_of(&facts);
        if (listing.reads_contents && S_ISREG(facts.st_mode) && facts.st_size)
            digest = mix_contents(digest, blank->folder, name);
        write_stamp(stamp, 'f', facts.st_ino, digest);
        return facts.st_size;
    } else if (listing.is_upper) {
        /* Whiteouts share an inode, so their times mean nothing. A socket hides a lower file too. */
        write_stamp(stamp, 'w', 0, 0);
    }
    return 0;
}

static void *fill_blanks(void *unused) {
    uint64_t bytes = 0;
    for (size_t first; (first = atomic_fetch_add(&batch.next, FILES_PER_TURN)) < batch.file_count;)
        for (size_t i = first; i < first + FILES_PER_TURN && i < batch.file_count; i++)
            bytes += fill_blank(&batch.files[i]);
    listing.bytes += bytes;
    return unused;
}

static void drop_blank_lines(void) {
    size_t from = 0, to = 0;
    for (Blank *blank = batch.files; blank < batch.files + batch.file_count; blank++) {
        if (reply.bytes[blank->stamp]) continue;
        if (to != from) memmove(reply.bytes + to, reply.bytes + from, blank->line - from);
        to += blank->line - from;
        from = blank->stamp + STAMP_BYTES;
    }
    if (to != from) memmove(reply.bytes + to, reply.bytes + from, reply.length - from);
    reply.length -= from - to;
}

static void finish_batch(void) {
    cpu_set_t allowed;
    size_t wanted = sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
    pthread_t helpers[MAX_THREADS];
    size_t count = 0;
    batch.next = 0;
    while (count + 1 < wanted && count + 1 < MAX_THREADS &&
           count < batch.file_count / FILES_PER_THREAD &&
           !pthread_create(&helpers[count], NULL, fill_blanks, NULL))
        count++;
    fill_blanks(NULL);
    while (count) pthread_join(helpers[--count], NULL);
    drop_blank_lines();
    while (batch.folder_count) close(batch.folders[--batch.folder_count]);
    batch.file_count = 0;
    batch.has_current_folder = false;
}

static void list_file(int parent, const char *name) {
    if (batch.file_count == BATCH_FILES) finish_batch();
    if (!batch.has_current_folder) {
        if (batch.folder_count == listing.most_folders) finish_batch();
        batch.folders[batch.folder_count++] = must(dup(parent), name);
        batch.has_current_folder = true;
    }
    size_t line = reply.length, stamp = line + walked.length;
    add_line();
    int folder = batch.folders[batch.folder_count - 1];
    batch.files[batch.file_count++] = (Blank){folder, line, stamp - strlen(name), stamp};
}

static void leave_folder(int parent, const char *name) {
    (void)parent, (void)name;
    batch.has_current_folder = false;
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
            write_stamp(add_line(), S_ISDIR(facts.st_mode) ? 'd' : 'f', 0, facts.st_mode);
        return;
    }
    must(fstat(fd, &facts), name);
    char mark = 0;
    if (listing.is_upper) fgetxattr(fd, "user.overlay.opaque", &mark, 1);
    batch.has_current_folder = false;
    write_stamp(add_line(), mark == 'y' ? 'o' : 'd', facts.st_ino, digest_of(&facts));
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
    listing.most_folders = sysconf(_SC_OPEN_MAX) < 2 * BATCH_FOLDERS ? 4 : BATCH_FOLDERS;
    for (char *at = request->body; at < request->end; at = memchr(at, '/', request->end - at) + 1)
        append(&listing.left_out, &at, sizeof at);
    clock_gettime(CLOCK_REALTIME_COARSE, &listing.began);
    Visitor visitor = {.skips = is_left_out, .file = list_file, .folder = list_folder, .leave = leave_folder};
    if (listing.is_upper) visitor.names = recall_names;
    walk(request->top, ".", &visitor);
    finish_batch();
    append(&reply, &(uint64_t){listing.bytes}, sizeof(uint64_t));
}
