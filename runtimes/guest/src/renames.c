/* Where no broker runs, the guest is told of renames, so that those of an overlay's lower folders
 * work (see copy_up.h). It answers most at once. A child does the copying, one rename at a time. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../broker/src/copy_up.h"
#include "../../broker/src/credentials.h"
#include "../../broker/src/notifications.h"
#include "guest.h"

enum { EXCHANGE = 2, NO_MAGIC_LINKS = 0x02, IN_ROOT = 0x10, FIRST_READ = 256, MAX_STATUS = 16384 };

struct rename {
    struct name from, to;
    unsigned flags;
    char paths[2][PATH_MAX];
    char status[MAX_STATUS]; /* the caller's, if it may differ from us in its rights */
    int memory;              /* /proc/PID/mem, if the caller is another user */
};

static int listener;
static struct waiting { struct notification call; struct waiting *next; } *queue;
static pid_t copier; /* at work for the first in the queue */

static void respond(uint64_t id, int error) {
    struct response response = {.id = id, .error = -error, .flags = error ? 0 : RESPONSE_CONTINUES};
    syscall(SYS_ioctl, listener, RESPOND, &response);
}

static bool read_path(const struct rename *rename, pid_t thread, uint64_t address, char *into) {
    for (size_t size = FIRST_READ;; size = PATH_MAX) {
        struct iovec here = {into, size}, there = {(void *)(uintptr_t)address, size};
        ssize_t length = rename->memory >= 0 ? pread(rename->memory, into, size, address)
                                             : process_vm_readv(thread, &here, 1, &there, 1, 0);
        if (length > 0 && memchr(into, '\0', length)) return true;
        if (length != FIRST_READ) return false;
    }
}

/* Writes the link in /proc from which the caller's `path` starts. */
static int start_of(char *into, pid_t thread, int folder, const char *path) {
    if (*path != '/' && folder != AT_FDCWD) return sprintf(into, "/proc/%d/fd/%d", thread, folder);
    return sprintf(into, "/proc/%d/%s", thread, *path == '/' ? "root" : "cwd");
}

static bool is_folder(pid_t thread, int folder, const char *path) {
    char whole[PATH_MAX + 64];
    struct stat facts;
    sprintf(whole + start_of(whole, thread, folder, path), "/%s", path);
    if (lstat(whole, &facts)) return errno == ENAMETOOLONG || *path == '/'; /* look closer */
    return S_ISDIR(facts.st_mode);
}

/* Opens the parent of `path`, which is cut in two. Its /proc/self would be ours, and is refused. */
static bool locate(struct name *name, pid_t thread, int folder, char *path) {
    char link[64];
    start_of(link, thread, folder, path);
    uint64_t how[3] = {O_PATH | O_DIRECTORY, 0, NO_MAGIC_LINKS | (*path == '/' ? IN_ROOT : 0)};
    for (char *end = path + strlen(path); end > path && *--end == '/';) *end = '\0';
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
    int start = open(link, O_PATH);
    name->leaf = slash ? slash + 1 : path;
    name->folder = syscall(437 /* openat2 */, start, slash > path ? path : ".", how, sizeof how);
    close(start);
    return name->folder >= 0;
}

static bool decode(const struct notification *call, struct rename *rename) {
    const uint64_t *given = call->arguments;
    bool has_folders = call->number == SYS_renameat || call->number == SYS_renameat2;
    int from = has_folders ? (int)given[0] : AT_FDCWD, to = has_folders ? (int)given[2] : AT_FDCWD;
    rename->flags = call->number == SYS_renameat2 ? given[4] : 0;
    return read_path(rename, call->thread, given[has_folders], rename->paths[0]) &&
           (rename->flags == EXCHANGE || is_folder(call->thread, from, rename->paths[0])) &&
           read_path(rename, call->thread, given[has_folders ? 3 : 1], rename->paths[1]) &&
           locate(&rename->from, call->thread, from, rename->paths[0]) &&
           locate(&rename->to, call->thread, to, rename->paths[1]) &&
           moves_overlay_folder(rename->from, rename->to, rename->flags);
}

/* Another user's memory and descriptors open only to a process with the same file system ids. */
static bool decode_as_caller(const struct notification *call, struct rename *rename) {
    char path[32];
    struct stat owner;
    sprintf(path, "/proc/%d/mem", call->thread);
    if (stat(path, &owner)) return false;
    long group = syscall(SYS_setfsgid, owner.st_gid), user = syscall(SYS_setfsuid, owner.st_uid);
    bool is_needed = (rename->memory = open(path, O_RDONLY)) >= 0 && decode(call, rename);
    syscall(SYS_setfsuid, user);
    syscall(SYS_setfsgid, group);
    prctl(PR_SET_DUMPABLE, 0); /* a change of ids resets it */
    return is_needed;
}

static _Noreturn void become_copier(struct rename *rename, bool has_users) {
    int from = rename->from.folder, to = rename->to.folder;
    int low = from < to ? from : to, high = from < to ? to : from;
    close_from(0, low - 1); /* or the jobs' pipes would stay open */
    close_from(low + 1, high - 1);
    close_from(high + 1, INT32_MAX);
    if (has_users && !take_credentials(rename->status, 0)) _exit(0);
    _exit(-prepare_rename(rename->from, rename->to, rename->flags, NULL));
}

/* Returns whether the call has to wait for a copier, and starts that if none is at work. */
static bool needs_copier(const struct notification *call) {
    static struct rename rename;
    bool has_users = permitted_capabilities();
    rename.from.folder = rename.to.folder = rename.memory = -1;
    errno = 0;
    bool is_needed = decode(call, &rename);
    if (!is_needed && errno == EPERM && has_users) is_needed = decode_as_caller(call, &rename);
    if (is_needed && !copier) {
        *rename.status = '\0';
        if (has_users) read_file(rename.status, MAX_STATUS, "/proc/%d/status", call->thread);
        pid_t pid = fork();
        if (pid == 0) become_copier(&rename, has_users);
        if (pid > 0) copier = pid;
        is_needed = pid > 0;
    }
    int opened[] = {rename.from.folder, rename.to.folder, rename.memory};
    for (int i = 0; i < 3; i++)
        if (opened[i] >= 0) close(opened[i]);
    return is_needed;
}

void take_rename(int from, const struct notification *call) {
    listener = from;
    struct waiting *waiting = malloc(sizeof *waiting), **last = &queue;
    if (!waiting || !needs_copier(call)) {
        free(waiting);
        respond(call->id, 0);
        return;
    }
    while (*last) last = &(*last)->next;
    *waiting = (struct waiting){*call, NULL};
    *last = waiting;
}

void note_copier(pid_t pid, int status) {
    if (pid != copier) return;
    if (WIFSTOPPED(status)) {
        kill(pid, SIGCONT);
        return;
    }
    copier = 0;
    int error = WIFEXITED(status) ? WEXITSTATUS(status) : EIO;
    do {
        struct waiting *done = queue;
        queue = done->next;
        respond(done->call.id, error);
        free(done);
        error = 0;
    } while (queue && !needs_copier(&queue->call));
}
