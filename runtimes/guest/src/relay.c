/* The guest's roles in a pod. Kubernetes logs PID 1's output, so the stream is an exec's.
 *
 *   install FILE FOLDER...   the init container: copies this program, and makes the folders
 *   serve SECONDS NETWORK    the sandbox's PID 1: waits for the stream, then is the guest
 *   hold SECONDS             PID 1 of a second container, where commands see no process
 *   relay SECONDS            the exec, in that container: hands its descriptors to the guest
 *
 * The guest stops listening before it reads its first request, so no command can connect. */
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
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
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "guest.h"
#include "relay.h"

#ifdef __x86_64__
#define OWN_ARCH AUDIT_ARCH_X86_64
#else
#define OWN_ARCH AUDIT_ARCH_AARCH64
#endif
#define X32_CALLS 0x40000000
#define IO_URING_SETUP 425
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define RETURN_IF(test, value, action) BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, 1), RETURN(action)
#define RETURN_UNLESS(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(action)

static const struct sockaddr_un address = {AF_UNIX, "\0fumehood"}; /* the pod's network's own */
static int64_t deadline;

static char byte;
static _Alignas(struct cmsghdr) char rights[CMSG_SPACE(2 * sizeof(int))];
static struct iovec part = {&byte, 1};
static const struct msghdr parcel = {
    .msg_iov = &part, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};

static _Noreturn void install(char **paths) {
    umask(022);
    int from = open("/proc/self/exe", O_RDONLY), to = creat(*paths, 0755);
    ssize_t copied = -1;
    while (from >= 0 && to >= 0 && (copied = sendfile(to, from, NULL, 1 << 20)) > 0) continue;
    if (copied < 0 || close(to)) die(*paths);
    while (*++paths)
        if (mkdir(*paths, 0755) && errno != EEXIST) die(*paths);
    _exit(0);
}

static void leave(int signal) { _exit(128 + signal); }

/* Stays as long as the guest does: an exec's stream ends with its process. */
static _Noreturn void accompany(bool with_stream) {
    signal(SIGTERM, leave);
    int guest = socket(AF_UNIX, SOCK_STREAM, 0);
    while (connect(guest, (const struct sockaddr *)&address, sizeof address)) {
        if (errno != ECONNREFUSED || now_ms() > deadline) die("connecting to the guest");
        usleep(20000);
    }
    struct msghdr message = parcel;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(2 * sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), (int[]){0, 1}, 2 * sizeof(int));
    if (!with_stream) message.msg_controllen = 0;
    if (sendmsg(guest, &message, 0) < 0) die("handing over the stream");
    _exit(read(guest, &byte, 1) > 0);
}

static void await_input(int fd) {
    int64_t left = deadline - now_ms();
    errno = ETIMEDOUT;
    if (left <= 0 || poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)left) != 1)
        die("waiting for the host");
}

/* Both connections stay open, so that `hold` and `relay` see the guest end. */
static void take_stream(void) {
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (const struct sockaddr *)&address, sizeof address) || listen(listener, 2))
        die("listening for the relay");
    int stream[2] = {-1, -1};
    for (int companions = 0; companions < 2; companions++) {
        await_input(listener);
        int peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        await_input(peer);
        struct msghdr message = parcel;
        if (recvmsg(peer, &message, 0) != 1) die("receiving the stream");
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        if (header && header->cmsg_len == CMSG_LEN(sizeof stream))
            memcpy(stream, CMSG_DATA(header), sizeof stream);
    }
    close(listener);
    for (int fd = 0; fd < 2; fd++)
        if (dup2(stream[fd], fd) < 0 || close(stream[fd])) die("taking the stream");
}

/* A pod cannot leave its network, so nothing in it may have a socket that reaches one.
 * io_uring and the other calling conventions could make one out of this filter's sight. */
static bool go_offline(void) {
    struct sock_filter code[] = {
        LOAD(arch),
        RETURN_UNLESS(OWN_ARCH, SECCOMP_RET_ERRNO | ENOSYS),
        LOAD(nr),
        RETURN_IF(BPF_JGE, X32_CALLS, SECCOMP_RET_ERRNO | ENOSYS),
        RETURN_IF(BPF_JEQ, IO_URING_SETUP, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socketpair, 2, 0),
        RETURN_UNLESS(SYS_socket, SECCOMP_RET_ALLOW),
        LOAD(args[0]),
        RETURN_IF(BPF_JEQ, AF_UNIX, SECCOMP_RET_ALLOW),
        RETURN_IF(BPF_JEQ, AF_NETLINK, SECCOMP_RET_ALLOW),
        RETURN(SECCOMP_RET_ERRNO | ENETUNREACH),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
           !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) &&
           socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) < 0 && errno == ENETUNREACH;
}

/* What only the inside knows: a line of findings, then the image's variables, each ending in
 * NUL, then one more NUL. No command has run yet, so the host can believe it. */
static void introduce(bool deny_network) {
    bool filtered = prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER;
    bool offline = deny_network && go_offline();
    struct statvfs scratch = {0};
    statvfs("/dev/shm", &scratch);
    dprintf(1, "%d %d %llu%c", filtered, offline,
            (unsigned long long)scratch.f_blocks * scratch.f_frsize, 0);
    for (char **variable = environ; *variable; variable++)
        if (**variable) dprintf(1, "%s%c", *variable, 0);
    dprintf(1, "%c", 0);
}

void take_pod_role(int argc, char **argv) {
    const char *role = argc > 2 ? argv[1] : "";
    if (!strcmp(role, "install")) install(argv + 2);
    if (*role) deadline = now_ms() + atoi(argv[2]) * 1000ll;
    if (!strcmp(role, "hold")) accompany(false);
    if (!strcmp(role, "relay")) accompany(true);
    errno = EINVAL;
    if (strcmp(role, "serve") || argc != 4) die("unknown arguments");
    require_pid_1();
    take_stream();
    introduce(strcmp(argv[3], "open"));
    await_input(0); /* heartbeats begin only with the host's first request */
}
