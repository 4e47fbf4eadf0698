/* Where the sandbox has one id, chown cannot be carried out. It is noted on the file instead, and
 * the host gives the file that owner when it saves a layer (runtimes/layers/upper.py). */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "../../broker/src/calls.h"
#include "../../broker/src/notifications.h"
#include "guest.h"

enum { OPENAT2 = 437, NO_MAGIC_LINKS = 0x02 };

/* The caller's root is ours. Its /proc/self would be ours too, and is refused. */
static int open_named(const struct notification *call, const struct call *kind) {
    char path[PATH_MAX + 1] = {0}, start[64];
    int folder = kind->folder == NONE ? AT_FDCWD : (int)call->arguments[kind->folder];
    if (kind->path != NONE) {
        struct iovec here = {path, PATH_MAX}, there = {(void *)(uintptr_t)call->arguments[kind->path], PATH_MAX};
        if (process_vm_readv(call->thread, &here, 1, &there, 1, 0) <= 0) return -1;
    }
    if (folder == AT_FDCWD) sprintf(start, "/proc/%d/cwd", call->thread);
    else sprintf(start, "/proc/%d/fd/%d", call->thread, folder);
    int base = open(start, O_PATH | O_CLOEXEC);
    if (!*path) return base;
    bool stays = kind->at_flags == NEVER_FOLLOWS ||
                 (kind->at_flags != NONE && call->arguments[kind->at_flags] & AT_SYMLINK_NOFOLLOW);
    uint64_t how[3] = {O_PATH | O_CLOEXEC | (stays ? O_NOFOLLOW : 0), 0, NO_MAGIC_LINKS};
    int file = syscall(OPENAT2, base, path, how, sizeof how);
    close(base);
    return file;
}

static void note(int file, const char *attribute, uint32_t id) {
    char path[32], text[16];
    sprintf(path, "/proc/self/fd/%d", file);
    if (id != UINT32_MAX) setxattr(path, attribute, text, sprintf(text, "%u", id), 0);
}

/* False for any other call. A link or a FIFO can hold no note, and the call succeeds all the same. */
bool take_chown(int listener, const struct notification *call) {
    const struct call *kind = CALLS;
    while (kind < CALLS + CALL_COUNT && kind->number != call->number) kind++;
    if (kind == CALLS + CALL_COUNT || kind->action != DO_CHOWN) return false;
    int file = open_named(call, kind);
    if (file >= 0) {
        note(file, "user.fumehood.uid", call->arguments[kind->rest]);
        note(file, "user.fumehood.gid", call->arguments[kind->rest + 1]);
        close(file);
    }
    syscall(SYS_ioctl, listener, RESPOND, &(struct response){.id = call->id});
    return true;
}
