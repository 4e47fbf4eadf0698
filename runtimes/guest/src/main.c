/* PID 1 of a sandbox: one thread and one event loop, asleep whenever nothing runs. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "guest.h"
#include "misses.h"
#include "relay.h"

uint32_t abilities;
pid_t guest_pid;
static int poller;
static struct epoll_event ready[64];
static int ready_count;

int64_t now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

int64_t now_ms(void) { return now_us() / 1000; }

/* A timeout for poll or epoll_wait. A distant time is reached in several waits. */
int wait_ms_until(int64_t time) {
    if (time == NEVER) return -1;
    int64_t left = time - now_ms();
    return left < 0 ? 0 : left > INT32_MAX ? INT32_MAX : left;
}

_Noreturn void die(const char *what) {
    dprintf(2, "fumehood guest: %s: %s\n", what, strerror(errno));
    _exit(125);
}

void watch(struct port *port, uint32_t events) {
    if (port->fd < 0 || events == port->watched) return;
    int operation = !events ? EPOLL_CTL_DEL : port->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = port};
    if (epoll_ctl(poller, operation, port->fd, &event)) die("epoll_ctl");
    port->watched = events;
}

void close_port(struct port *port) {
    if (port->fd < 0) return;
    watch(port, 0); /* closing is not enough while a new subreaper still has a copy */
    close(port->fd);
    port->fd = -1;
    for (int i = 0; i < ready_count; i++)
        if (ready[i].data.ptr == port) ready[i].data.ptr = NULL;
}

ssize_t read_file(char *buffer, size_t size, const char *format, ...) {
    char path[96];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return -1;
    ssize_t length = read(fd, buffer, size - 1);
    close(fd);
    buffer[length < 0 ? 0 : length] = '\0';
    return length;
}

/* Subreapers inherit the mask, so `kill $PPID` does nothing. Raw calls, because libc keeps
 * two real-time signals for itself. */
static int take_all_signals(void) {
    uint64_t all = UINT64_MAX, default_action[4] = {0};
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof all);
    for (int number = 1; number <= 64; number++)
        syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof all);
    return syscall(SYS_signalfd4, -1, &all, sizeof all, SFD_NONBLOCK | SFD_CLOEXEC);
}

/* Anywhere else it would run commands unconfined, and take unrelated processes for its orphans. */
void require_pid_1(void) {
    errno = EPERM;
    if (getpid() != 1) die("refusing to run except as PID 1 of a container");
}

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "record")) record_misses(argv + 2);
    if (argc > 2 && !strcmp(argv[1], "limit")) run_with_limits(argv + 2);
    if (argc > 2 && !strcmp(argv[1], "script")) run_script(argv);
    if (argc > 1 && !strcmp(argv[1], "fill")) { /* a container that is to become an image */
        require_pid_1();
        run_file_operation("/", argv + 1);
    }
    /* [brokered CALLS... | watch CALLS... | landlock] [give UID GID FOLDER...], or a role in a pod */
    bool is_brokered = argc > 1 && !strcmp(argv[1], "brokered");
    bool watches = argc > 1 && !strcmp(argv[1], "watch");
    int give = 1;
    while (give < argc && strcmp(argv[give], "give")) give++;
    if (argc == 2 && !strcmp(argv[1], "landlock")) join_landlock();
    else if (give > 1 && !is_brokered && !watches) take_pod_role(argc, argv);
    if (!is_landlocked) require_pid_1();
    guest_pid = getpid();
    if (give + 2 < argc) give_folders(argv + give + 1);
    argv[give] = NULL;
    poller = epoll_create1(EPOLL_CLOEXEC);
    prepare_spawning();
    open_memory_events();
    if (is_brokered) submit_to_broker(argv + 2);
    if (is_landlocked) hear_landlock_broker();
    if (prctl(PR_SET_DUMPABLE, 0)) die("prctl");
    struct port signals = {.fd = take_all_signals(), .on_ready = reap_children};
    struct port host = {.fd = 0, .on_ready = read_requests};
    if (signals.fd < 0 || poller < 0) die("event loop");
    setsockopt(1, SOL_SOCKET, SO_SNDBUF, &(int){2 * MAX_OUTPUT}, sizeof(int)); /* if it is one */
    fcntl(1, F_SETFL, O_NONBLOCK); /* so that a host that does not read cannot stop our timers */
    watch(&signals, EPOLLIN);
    watch(&host, EPOLLIN);
    if (watches) watch_calls(argv + 2);
    prepare_users();

    for (;;) {
        int64_t wake_at = run_timers(true);
        if (heartbeat_ms && last_heard + heartbeat_ms < wake_at) wake_at = last_heard + heartbeat_ms;
        ready_count = epoll_wait(poller, ready, sizeof ready / sizeof *ready, wait_ms_until(wake_at));
        for (int i = 0; i < ready_count; i++) {
            struct port *port = ready[i].data.ptr;
            if (port) port->on_ready(port);
        }
        ready_count = 0;
        pause_for_bulk_output();
        if (heartbeat_ms && now_ms() - last_heard >= heartbeat_ms) return 0;
    }
}
