/* Holds a sandbox's processes still, by tracing them.
 *
 * Unlike SIGSTOP, this does not show to their parents. Unlike a freezer cgroup, it works for every
 * caller, and ends by itself if the holder dies. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"

enum { GET_PARENT_NAMESPACE = 0xb702, PAUSE_NANOSECONDS = 100000 };

static ino_t inode_of(const char *path) {
    struct stat info;
    return stat(path, &info) ? 0 : info.st_ino;
}

/* Whether a process is in that pid namespace, or in one below it. */
static bool is_inside(const char *pid, ino_t namespace) {
    char path[300];
    snprintf(path, sizeof path, "/proc/%s/ns/pid", pid);
    struct stat info = {0};
    for (int fd = open(path, O_RDONLY); fd >= 0;) {
        fstat(fd, &info);
        int parent = info.st_ino == namespace ? -1 : ioctl(fd, GET_PARENT_NAMESPACE);
        close(fd);
        fd = parent;
    }
    return info.st_ino == namespace;
}

/* A traced task that sleeps will stop before it runs its own code again. One that waits for the
 * disk may be in the middle of a write, or may be a vfork's parent, which never stops. */
static bool is_moving(int tasks, const char *task, bool is_patient) {
    char path[300], text[512] = {0};
    snprintf(path, sizeof path, "%s/stat", task);
    int fd = openat(tasks, path, O_RDONLY);
    if (fd < 0) return false;
    const char *end = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(fd);
    return end && (end[2] == 'R' || (end[2] == 'D' && is_patient));
}

/* Returns whether the process was still already. A task that has a tracer is left to it. */
static bool freeze_process(const char *pid, bool is_patient) {
    char path[300];
    snprintf(path, sizeof path, "/proc/%s/task", pid);
    DIR *tasks = opendir(path);
    if (!tasks) return true;
    bool is_still = true;
    for (struct dirent *entry; (entry = readdir(tasks));) {
        long task = number(entry->d_name);
        if (!task) continue;
        if (ptrace(PTRACE_SEIZE, task, 0, 0) == 0) {
            ptrace(PTRACE_INTERRUPT, task, 0, 0);
            is_still = false;
        } else if (is_moving(dirfd(tasks), entry->d_name, is_patient)) {
            is_still = false;
        }
    }
    closedir(tasks);
    return is_still;
}

static bool freeze_all(ino_t namespace, bool is_patient) {
    DIR *processes = opendir("/proc");
    if (!processes) fail("/proc");
    bool is_still = true;
    for (struct dirent *entry; (entry = readdir(processes));) {
        if (number(entry->d_name) && is_inside(entry->d_name, namespace))
            is_still &= freeze_process(entry->d_name, is_patient);
    }
    closedir(processes);
    return is_still;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Stops are never waited for, so a signal that arrives meanwhile is still delivered at the end. */
void step_freeze(char **args) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/ns/pid", args[0]);
    ino_t namespace = inode_of(path);
    if (!namespace) fail(path);
    errno = EINVAL;
    if (namespace == inode_of("/proc/self/ns/pid")) fail(path);
    must(ptrace(PTRACE_SEIZE, number(args[0]), 0, 0), "ptrace");
    ptrace(PTRACE_INTERRUPT, number(args[0]), 0, 0);
    for (double start = now(); now() < start + number(args[1]);) {
        if (freeze_all(namespace, now() < start + 0.2)) break;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
    }
    close(STATUS_FD);
    char byte;
    _exit(read(STDIN_FILENO, &byte, 1) < 0);
}
