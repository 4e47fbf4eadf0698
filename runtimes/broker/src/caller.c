/* The process whose call was stopped: its memory, its descriptors and its credentials. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "broker.h"
#include "credentials.h"

enum { PIDFD_OF_THREAD = O_EXCL, REMEMBERED = 64, FIRST_READ = 256 };
enum { UMASK_MS = 20 };

/* Each descriptor stops working when its thread ends, so a reused id is noticed. */
static struct handles {
    pid_t thread;
    int folder, status, pidfd;
    mode_t mask;
    int64_t mask_read_at;
} remembered[REMEMBERED];

static char status[16384];
static mode_t callers_umask;
static int64_t umask_set_at;

static void forget(struct handles *known) {
    if (!known->thread) return;
    close(known->folder);
    close(known->status);
    close(known->pidfd);
    known->thread = 0;
}

static struct handles *handles_of(pid_t thread, bool afresh) {
    struct handles *known = &remembered[(unsigned)thread % REMEMBERED];
    if (known->thread == thread && !afresh) return known;
    forget(known);
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", thread);
    known->thread = thread;
    known->mask_read_at = 0;
    known->folder = open(path, O_PATH | O_DIRECTORY);
    known->status = openat(known->folder, "status", O_RDONLY);
    known->pidfd = syscall(434 /* pidfd_open */, thread, PIDFD_OF_THREAD);
    if (known->pidfd < 0) known->pidfd = syscall(434, thread, 0); /* before Linux 6.9 */
    return known;
}

static bool read_status(pid_t thread) {
    ssize_t size = pread(handles_of(thread, false)->status, status, sizeof status - 1, 0);
    if (size <= 0) size = pread(handles_of(thread, true)->status, status, sizeof status - 1, 0);
    status[size < 0 ? 0 : size] = '\0';
    return size > 0;
}

static long copy_memory(bool writes, pid_t thread, uint64_t address, void *own, size_t size) {
    struct iovec here = {own, size}, there = {(void *)(uintptr_t)address, size};
    long copied = (writes ? process_vm_writev : process_vm_readv)(thread, &here, 1, &there, 1, 0);
    if (copied >= 0 || errno == EFAULT || view->has_mounts) return copied;
    /* Docker 20.10 refuses those calls. The file is not kept, as it would outlive an exec. */
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", thread);
    int memory = open(path, writes ? O_WRONLY : O_RDONLY);
    if (memory < 0) return errno = EPERM, -1;
    copied = writes ? pwrite(memory, own, size, address) : pread(memory, own, size, address);
    close(memory);
    return copied;
}

/* The broker cannot read the memory of an execute-only program, so the kernel makes its calls. */
static long memory_error(long copied) {
    if (copied >= 0 || errno != EPERM) return -EFAULT;
    return view->has_mounts ? CONTINUE : -EPERM;
}

long read_memory(const struct request *request, uint64_t address, void *into, size_t size) {
    long copied = copy_memory(false, request->thread, address, into, size);
    return copied == (long)size ? 0 : memory_error(copied);
}

long write_memory(const struct request *request, uint64_t address, void *from, size_t size) {
    long copied = copy_memory(true, request->thread, address, from, size);
    return copied == (long)size ? 0 : -EFAULT;
}

long read_text(const struct request *request, uint64_t address, char *into, size_t room) {
    for (size_t size = room < FIRST_READ ? room : FIRST_READ;; size = room) {
        long copied = copy_memory(false, request->thread, address, into, size);
        if (copied > 0 && memchr(into, '\0', copied)) return 0;
        if (copied != (long)size) return memory_error(copied);
        if (size == room) return -ENAMETOOLONG;
    }
}

static long take_descriptor(const struct handles *known, int fd) {
    if (fd == AT_FDCWD) return result_of(openat(known->folder, "cwd", O_PATH));
    if (known->pidfd >= 0) return result_of(syscall(438 /* pidfd_getfd */, known->pidfd, fd, 0));
    /* An older kernel has no pidfd for a thread, only for its process. */
    char *leader = read_status(known->thread) ? status_field(status, "\nTgid:") : NULL;
    int pidfd = leader ? syscall(434, atoi(leader), 0) : -1;
    long taken = result_of(syscall(438, pidfd, fd, 0));
    close(pidfd);
    return taken;
}

/* A copy of one of the caller's descriptors, or of its working folder for AT_FDCWD. */
long callers_descriptor(const struct request *request, int fd) {
    long taken = take_descriptor(handles_of(request->thread, false), fd);
    if (taken < 0) taken = take_descriptor(handles_of(request->thread, true), fd);
    return taken == -EPERM || taken == -EACCES ? CONTINUE : taken;
}

/* A new descriptor of the caller's root, which only chroot can make another than the view's. */
long callers_root(const struct request *request) {
    if (!(permitted_capabilities() & CHANGE_ROOT)) return result_of(dup(view_root));
    int root = openat(handles_of(request->thread, false)->folder, "root", O_PATH);
    if (root < 0) root = openat(handles_of(request->thread, true)->folder, "root", O_PATH);
    return root < 0 ? CONTINUE : root;
}

/* The kernel lets a stopped call sleep through a signal, and shows that as the state D. */
bool has_signal_waiting(pid_t thread) { return read_status(thread) && strstr(status, "\nState:\tD"); }

static int64_t now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

long handle_umask(const struct request *request, struct place *place, struct place *other) {
    (void)request, (void)place, (void)other;
    umask_set_at = now_ms();
    return CONTINUE;
}

/* Reading a umask costs a third as much as making a file, so one is kept for a moment: unless it
 * was read so soon after some call of umask that the kernel may not have made that call yet. */
static bool knows_umask(const struct handles *known) {
    return known->mask_read_at > umask_set_at + UMASK_MS && now_ms() < known->mask_read_at + UMASK_MS;
}

/* Takes on the caller's umask if it `creates`, and its ids in a sandbox that can change them. */
long act_as_caller(const struct request *request, bool creates) {
    bool has_users = permitted_capabilities() & (SET_USER | SET_GROUPS);
    if (!creates && !has_users) return 0;
    struct handles *known = handles_of(request->thread, false);
    if (has_users || !knows_umask(known)) {
        char *mask = read_status(request->thread) ? status_field(status, "\nUmask:") : NULL;
        if (!mask) return -ESRCH;
        known->mask = strtoul(mask, NULL, 8), known->mask_read_at = now_ms();
    }
    if (known->mask != callers_umask) umask(callers_umask = known->mask);
    return !has_users || take_credentials(status, TRACE) ? 0 : -EPERM;
}

long act_as_real_caller(const struct request *request) {
    long result = act_as_caller(request, false);
    if (result || !(permitted_capabilities() & (SET_USER | SET_GROUPS))) return result;
    return take_real_ids(status, TRACE) ? 0 : -EPERM;
}

/* What root makes in a tree belongs to the tree's owner, or `sudo make` would leave files on the
 * host that its user cannot remove. */
long create_as_owner(void) { return !owner_uid || create_as(owner_uid, owner_gid) ? 0 : -EPERM; }

mode_t masked(mode_t mode) { return mode & 0777 & ~callers_umask; }
