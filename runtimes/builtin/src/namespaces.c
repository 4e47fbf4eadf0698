#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher.h"

enum { MAX_USER_NAMESPACES = 256, MAX_HELPER_WORDS = 16 };
#define INTO_CGROUP 0x200000000ULL
struct clone_request {
    uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, set_tid,
        set_tid_size, cgroup;
};

static int user_namespaces[MAX_USER_NAMESPACES];

static int *slot_of(const char *slot) {
    errno = ERANGE;
    if (number(slot) < 0 || number(slot) >= MAX_USER_NAMESPACES) fail("too many owners");
    return &user_namespaces[number(slot)];
}

int user_namespace(const char *slot) { return *slot_of(slot); }

void step_own_ids(char **args) {
    char uid_map[64], gid_map[64];
    snprintf(uid_map, sizeof uid_map, "%s %u 1", args[0], geteuid());
    snprintf(gid_map, sizeof gid_map, "%s %u 1", args[1], getegid());
    must(unshare(CLONE_NEWUSER), "user namespace");
    if (access("/proc/self/setgroups", F_OK) == 0) write_file("/proc/self/setgroups", 0, "deny");
    write_file("/proc/self/uid_map", 0, uid_map);
    write_file("/proc/self/gid_map", 0, gid_map);
}

/* Runs newuidmap or newgidmap, which may give an ordinary user a range. */
static void map_with_helper(char *helper, pid_t pid, char *map) {
    char pid_word[16];
    snprintf(pid_word, sizeof pid_word, "%d", pid);
    char *words[MAX_HELPER_WORDS + 1] = {helper, pid_word, strtok(map, " \n")};
    for (int i = 3; i < MAX_HELPER_WORDS; i++) words[i] = strtok(NULL, " \n");
    pid_t child = must(fork(), helper);
    if (child == 0) {
        execv(helper, words);
        _exit(127);
    }
    int status;
    must(waitpid(child, &status, 0), helper);
    errno = EPERM;
    if (status != 0) fail(helper);
}

static void map_ids(pid_t pid, const char *file, char *map, char *helper) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    if (*helper) map_with_helper(helper, pid, map);
    else write_file(path, 0, map);
}

static int hold_until_closed(void *ends) {
    char byte;
    syscall(SYS_close, ((int *)ends)[1]);
    return syscall(SYS_read, ((int *)ends)[0], &byte, 1);
}

/* Only a process can make a user namespace, so a child holds it until it is mapped and open. */
void step_userns(char **args) {
    static _Alignas(16) char stack[16384];
    int ends[2];
    must(pipe2(ends, O_CLOEXEC), "pipe");
    int flags = CLONE_NEWUSER | CLONE_VM | SIGCHLD;
    pid_t pid = must(clone(hold_until_closed, stack + sizeof stack, flags, ends), "user namespace");
    map_ids(pid, "uid_map", args[1], args[3]);
    map_ids(pid, "gid_map", args[2], args[4]);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/user", pid);
    *slot_of(args[0]) = must(open(path, O_RDONLY | O_CLOEXEC), path);
    close(ends[0]);
    close(ends[1]);
    must(waitpid(pid, NULL, 0), "user namespace");
}

void step_enter(char **args) {
    must(setns(user_namespace(args[0]), CLONE_NEWUSER), "user namespace");
}

/* The remaining steps run in a new child of the holder, and this process ends. Starting in a
 * v2 cgroup avoids the wait of several milliseconds that moving there costs. */
void step_fork(char **args) {
    struct clone_request request = {.flags = number(args[0]) | CLONE_PARENT};
    long pid;
    if (*args[1]) {
        request.flags |= INTO_CGROUP;
        request.cgroup = must(open(args[1], O_PATH | O_CLOEXEC), args[1]);
        pid = must(syscall(SYS_clone3, &request, sizeof request), args[1]);
    } else {
        pid = must(syscall(SYS_clone, request.flags | SIGCHLD, 0, 0, 0, 0), "namespaces");
    }
    if (pid > 0) _exit(0);
    must(setsid(), "setsid");
}

static void interrupt(int signal_number) { (void)signal_number; }

/* The remaining steps run in a child, which becomes the OCI runtime. This process waits for it as
 * a subreaper, and then closes the status pipe. If it is PID 1 of a pid namespace, it stays until
 * the namespace is empty. Otherwise it stays until the holder kills it or closes the stream. */
void step_supervise(char **args) {
    must(prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "subreaper");
    pid_t child = must(fork(), "fork");
    if (child == 0) return;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    alarm(number(args[0]));
    int status;
    must(waitpid(child, &status, 0), "the runtime");
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
    errno = ECANCELED;
    if (status != 0) fail("the runtime");
    close(STATUS_FD);
    if (getpid() == 1) {
        alarm(0);
        close(STDIN_FILENO);
        close(STDOUT_FILENO);
        while (wait(NULL) > 0) continue;
    } else {
        poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLRDHUP}, 1, -1);
    }
    _exit(0);
}

void step_unshare(char **args) { must(unshare(number(args[0])), "namespaces"); }

void step_hostname(char **args) { must(sethostname(args[0], strlen(args[0])), args[0]); }

void step_loopback(char **args) {
    (void)args;
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    int fd = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "lo");
    must(ioctl(fd, SIOCSIFFLAGS, &request), "lo");
    close(fd);
}
