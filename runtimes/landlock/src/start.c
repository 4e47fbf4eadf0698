/* The launcher's steps that make a sandbox with no namespaces. It stays as that sandbox's init. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../builtin/src/launcher.h"
#include "../../guest/src/descriptors.h"
#include "landlock.h"

pid_t guest_pid;
int guest_program;
bool is_network_open, signs_segments;

static char byte = 'L';
static struct iovec one_byte = {&byte, 1}; /* descriptors cannot travel alone */

/* Before `become`, since the sandbox's user may be unable to reach these. */
void step_show(char **args) {
    open_site(args[0]);
    guest_program = must(open(args[1], O_RDONLY | O_CLOEXEC), args[1]);
    for (char **words = args + 2; words[0] && words[1] && words[2] && words[3]; words += 4) add_tree(words);
}

static _Noreturn void become_guest(int abi, int channel, const sigset_t *signals) {
    must(setsid(), "setsid");
    must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
    sigprocmask(SIG_SETMASK, signals, NULL);
    umask(022);
    confine_guest(abi);
    int listener = install_listener();
    if (listener < 0) fail_as("broker", "a seccomp listener");
    if (!send_descriptors(channel, &one_byte, 1, &listener, 1)) fail("a seccomp listener");
    int program = must(fcntl(guest_program, F_DUPFD_CLOEXEC, STATUS_FD + 1), "the guest");
    must(dup2(channel, GUEST_CHANNEL_FD), "the guest's channel");
    must(fcntl(GUEST_CHANNEL_FD, F_SETFD, 0), "the guest's channel");
    syscall(SYS_execveat, program, "", (char *[]){"/.fumehood/guest", "landlock", NULL}, (char *[]){NULL}, AT_EMPTY_PATH);
    fail("the guest");
}

/* The holder gets its channel, and the memory that it shares, as the stream's first byte. */
static void meet_holder(void) {
    int ends[2], shared = must(memfd_create("counters", MFD_CLOEXEC), "counters");
    must(ftruncate(shared, sizeof *counters), "counters");
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "the holder's channel");
    if (!send_descriptors(STDOUT_FILENO, &one_byte, 1, (int[]){ends[1], shared}, 2)) fail("the holder's channel");
    must(dup2(ends[0], STDIN_FILENO), "the holder's channel");
    must(dup2(STDERR_FILENO, STDOUT_FILENO), "the log");
    close(ends[0]), close(ends[1]);
    share_counters(shared);
    read_covers_from(shared);
}

static _Noreturn void become_broker(int abi, const sigset_t *signals) {
    int channel[2], listener[MAX_PASSED];
    must(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel), "the guest's channel");
    if (!(guest_pid = must(fork(), "fork"))) become_guest(abi, channel[1], signals);
    close(channel[1]);
    if (receive_descriptors(guest_channel = channel[0], &one_byte, 1, listener) != 1) _exit(1);
    /* A security module, or the outer container's filter, may keep the broker from its callers. */
    struct request first = {.thread = guest_pid};
    if (read_memory(&first, (uintptr_t)&byte, &byte, 1)) fail_as("broker", "reading the guest's calls");
    if (serves_reads) hidden_events = must(inotify_init1(IN_NONBLOCK), "watching hidden files");
    meet_holder();
    shadows_folder = must(openat(site_folder, "shadows", O_PATH), "shadows");
    close(STATUS_FD);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    serve_calls(*listener, hidden_events, POLLIN);
}

static void kill_child(pid_t pid, void *unused) {
    (void)unused;
    struct member member = {0};
    if (!read_member(pid, &member) || member.parent != getpid()) return;
    if (member.group != getpgrp()) kill(-member.group, SIGKILL); /* with what it forks meanwhile */
    kill(pid, SIGKILL);
}

/* Each orphan comes to init, so none is left once it has no child. */
static _Noreturn void end_all(const sigset_t *awaited) {
    for (;;) {
        pid_t ended;
        while ((ended = waitpid(-1, NULL, WNOHANG | __WALL)) > 0) continue;
        if (ended < 0) _exit(0);
        each_marked(kill_child, NULL);
        sigtimedwait(awaited, NULL, &(struct timespec){.tv_nsec = 10000000});
    }
}

void step_landlock(char **args) {
    int abi = number(args[0]);
    serves_reads = number(args[1]), is_network_open = number(args[2]), signs_segments = number(args[3]);
    view = &EMULATED_VIEW;
    sigset_t awaited, blocked, before;
    sigemptyset(&awaited), sigaddset(&awaited, SIGCHLD), sigaddset(&awaited, SIGTERM), sigfillset(&blocked);
    sigprocmask(SIG_BLOCK, &blocked, &before);
    must(prctl(PR_SET_DUMPABLE, 1), "prctl"); /* a change of user has turned it off */
    must(prctl(PR_SET_CHILD_SUBREAPER, 1), "subreaper");
    mark_members();
    confine_broker(abi);
    pid_t broker = must(fork(), "fork");
    if (!broker) become_broker(abi, &before);
    close(STDIN_FILENO), close(STDOUT_FILENO), close(STATUS_FD);
    while (sigwaitinfo(&awaited, NULL) != SIGTERM && waitpid(broker, NULL, WNOHANG) != broker) continue;
    end_all(&awaited);
}
