/* The guest's roles in a pod. Kubernetes logs PID 1's output, so the stream is an exec's.
 *
 *   install FILE FOLDER...   the init container: copies this program, and makes the folders;
 *                            one that starts with + is for all users, as /tmp is
 *   serve SECONDS NETWORK    the sandbox's PID 1: waits for the stream, then is the guest
 *   hold SECONDS             PID 1 of a second container, whose processes commands cannot see
 *   relay SECONDS            the exec, in that container: hands its descriptors to the guest
 *
 * The guest stops listening before it reads its first request, so no command can connect. */
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/un.h>
#include <unistd.h>

#include "descriptors.h"
#include "guest.h"
#include "relay.h"

static const struct sockaddr_un address = {AF_UNIX, "\0fumehood"}; /* the pod's network's own */
static int64_t deadline;

static char byte;
static struct iovec one_byte = {&byte, 1}; /* descriptors cannot travel alone */

static _Noreturn void install(char **paths) {
    umask(022);
    int from = open("/proc/self/exe", O_RDONLY), to = creat(*paths, 0755);
    ssize_t copied = -1;
    while (from >= 0 && to >= 0 && (copied = sendfile(to, from, NULL, 1 << 20)) > 0) continue;
    if (copied < 0 || close(to)) die(*paths);
    umask(0);
    while (*++paths) {
        bool is_shared = **paths == '+';
        if (mkdir(*paths + is_shared, is_shared ? 01777 : 0755) && errno != EEXIST) die(*paths);
    }
    _exit(0);
}

void pass_descriptors(int peer, const int *fds, int count) {
    if (!send_descriptors(peer, &one_byte, 1, fds, count)) die("handing over descriptors");
}

static void exit_on_signal(int signal) { _exit(128 + signal); }

/* Stays as long as the guest does: an exec's stream ends with its process. */
static _Noreturn void connect_to_guest(bool with_stream) {
    signal(SIGTERM, exit_on_signal);
    int guest = socket(AF_UNIX, SOCK_STREAM, 0);
    while (connect(guest, (const struct sockaddr *)&address, sizeof address)) {
        if (errno != ECONNREFUSED || now_ms() > deadline) die("connecting to the guest");
        usleep(20000);
    }
    pass_descriptors(guest, (int[]){0, 1}, with_stream ? 2 : 0);
    int notifier[MAX_PASSED];
    if (receive_descriptors(guest, &one_byte, 1, notifier) != 1) _exit(0);
    struct pollfd ends[] = {{.fd = guest, .events = POLLIN}, {.fd = *notifier, .events = POLLIN}};
    while (!ends[0].revents)
        if (poll(ends, 2, -1) > 0 && ends[1].revents & POLLIN) answer_socket_call(*notifier);
    _exit(0);
}

static void await_input(int fd) {
    int64_t left = deadline - now_ms();
    errno = ETIMEDOUT;
    if (left <= 0 || poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)left) != 1)
        die("waiting for the host");
}

/* Gives the connection to `hold`. Both stay open, so that it and `relay` see the guest end. */
static int take_stream(void) {
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (const struct sockaddr *)&address, sizeof address) || listen(listener, 2))
        die("listening for the relay");
    int stream[MAX_PASSED] = {-1, -1}, hold = -1;
    for (int peers = 0; peers < 2; peers++) {
        await_input(listener);
        int peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        await_input(peer);
        if (receive_descriptors(peer, &one_byte, 1, stream) == 0) hold = peer;
    }
    close(listener);
    for (int fd = 0; fd < 2; fd++)
        if (dup2(stream[fd], fd) < 0 || close(stream[fd])) die("taking the stream");
    return hold;
}

/* What only the inside knows: a line of findings, then the image's variables, each ending in
 * NUL, then one more NUL. No command has run yet, so the host can believe it. */
static void introduce(bool filtered, enum network_access network_access) {
    struct statvfs scratch = {0};
    statvfs("/dev/shm", &scratch);
    dprintf(1, "%d %d %llu%c", filtered, network_access,
            (unsigned long long)scratch.f_blocks * scratch.f_frsize, 0);
    for (char **variable = environ; *variable; variable++)
        if (**variable) dprintf(1, "%s%c", *variable, 0);
    dprintf(1, "%c", 0);
}

void take_pod_role(int argc, char **argv) {
    const char *role = argc > 2 ? argv[1] : "";
    if (!strcmp(role, "install")) install(argv + 2);
    if (*role) deadline = now_ms() + atoi(argv[2]) * 1000ll;
    if (!strcmp(role, "hold")) connect_to_guest(false);
    if (!strcmp(role, "relay")) connect_to_guest(true);
    errno = EINVAL;
    if (strcmp(role, "serve") || argc != 4) die("unknown arguments");
    require_pid_1();
    int hold = take_stream();
    bool filtered = prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER; /* before we add our own */
    refuse_fake_input();
    introduce(filtered, strcmp(argv[3], "open") ? deny_network(hold) : ANYWHERE);
    await_input(0); /* heartbeats begin only with the host's first request */
}
