/* The seccomp filters that a pod's guest adds to its runtime's.
 *
 * A pod has no right to exit_on_signal its network namespace, so a filter stops commands from making IP
 * sockets. For TCP over IPv4 it asks `hold`, which makes one that is bound to the loopback device:
 * undoing that takes CAP_NET_RAW. UDP and IPv6 have ways to name another device, and are refused. */
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest.h"
#include "relay.h"

#ifdef __x86_64__
#define OWN_ARCH AUDIT_ARCH_X86_64
#else
#define OWN_ARCH AUDIT_ARCH_AARCH64
#endif
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP(test, value, if_so, if_not) BPF_JUMP(BPF_JMP | test | BPF_K, value, if_so, if_not)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define RETURN_IF(test, value, action) SKIP(test, value, 0, 1), RETURN(action)
#define RETURN_UNLESS(value, action) SKIP(BPF_JEQ, value, 1, 0), RETURN(action)
#define REFUSE(error) (SECCOMP_RET_ERRNO | error)

/* Not in older headers. */
enum { X32_CALLS = 0x40000000, IO_URING_SETUP = 425, WAIT_KILLABLE = 1 << 5, AS_ANSWER = 1 << 1 };
struct gift {
    uint64_t id;
    uint32_t flags, fd, wanted_fd, fd_flags;
};
#define GIVE_FD _IOW('!', 3, struct gift)

/* Runtimes' default profiles let a program push input into its terminal. */
void refuse_fake_input(void) {
    enum { IOCTL_32_BIT = 54, IOCTL_X32 = X32_CALLS + 514 };
    struct sock_filter code[] = {
        LOAD(arch),
        SKIP(BPF_JEQ, OWN_ARCH, 0, 3),
        LOAD(nr),
        SKIP(BPF_JEQ, SYS_ioctl, 3, 0),
        SKIP(BPF_JEQ, IOCTL_X32, 2, 7),
        LOAD(nr),
        SKIP(BPF_JEQ, IOCTL_32_BIT, 0, 5),
        LOAD(args[1]),
        RETURN_IF(BPF_JEQ, TIOCSTI, REFUSE(EPERM)),
        RETURN_IF(BPF_JEQ, TIOCLINUX, REFUSE(EPERM)),
        RETURN(SECCOMP_RET_ALLOW),
    };
    /* A runtime that lacks seccomp has no profile either, and is reported for that. */
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){sizeof code / sizeof *code, code});
}

static int set_filter(uint32_t for_ipv4, unsigned flags) {
    struct sock_filter code[] = {
        /* Other calling conventions and io_uring make sockets out of this filter's sight. */
        LOAD(arch),
        RETURN_UNLESS(OWN_ARCH, REFUSE(ENOSYS)),
        LOAD(nr),
        RETURN_IF(BPF_JGE, X32_CALLS, REFUSE(ENOSYS)),
        RETURN_IF(BPF_JEQ, IO_URING_SETUP, REFUSE(ENOSYS)),
        /* A later filter's listener would be asked in place of `hold`. */
        SKIP(BPF_JEQ, SYS_seccomp, 0, 4),
        LOAD(args[1]),
        RETURN_IF(BPF_JSET, SECCOMP_FILTER_FLAG_NEW_LISTENER, REFUSE(EPERM)),
        RETURN(SECCOMP_RET_ALLOW),
        SKIP(BPF_JEQ, SYS_socketpair, 2, 0),
        RETURN_UNLESS(SYS_socket, SECCOMP_RET_ALLOW),
        LOAD(args[0]),
        RETURN_IF(BPF_JEQ, AF_UNIX, SECCOMP_RET_ALLOW),
        RETURN_IF(BPF_JEQ, AF_NETLINK, SECCOMP_RET_ALLOW),
        RETURN_IF(BPF_JEQ, AF_INET, for_ipv4),
        RETURN(REFUSE(EAFNOSUPPORT)),
    };
    struct sock_fprog program = {sizeof code / sizeof *code, code};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
}

/* A service mesh listens in the pod's network, and would carry a connection out of it. */
static bool has_loopback_to_itself(void) {
    char table[1024];
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        if (read_file(table, sizeof table, "/proc/net/tcp%s", ipv6 ? "6" : "") <= 0) {
            if (!ipv6) return false;
        } else if (strchr(table, ':')) { /* the heading has none */
            return false;
        }
    }
    return true;
}

enum network_access deny_network(int hold) {
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return ANYWHERE;
    int notifier = -1;
    if (has_loopback_to_itself()) {
        notifier = set_filter(SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER | WAIT_KILLABLE);
        if (notifier < 0) notifier = set_filter(SECCOMP_RET_USER_NOTIF, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    }
    if (notifier >= 0) {
        pass_descriptors(hold, &notifier, 1);
        close(notifier);
    } else if (set_filter(REFUSE(ENETUNREACH), 0)) {
        return ANYWHERE;
    }
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    if (probe < 0) return NOWHERE;
    char device[16] = "";
    getsockopt(probe, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){sizeof device});
    close(probe);
    return strcmp(device, "lo") ? ANYWHERE : LOOPBACK;
}

void answer_socket_call(int notifier) {
    struct seccomp_notif call = {0};
    if (ioctl(notifier, SECCOMP_IOCTL_NOTIF_RECV, &call)) return;
    int type = call.data.args[1], protocol = call.data.args[2], fd = -1;
    errno = ENETUNREACH;
    if (call.data.nr == SYS_socket && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM &&
        (!protocol || protocol == IPPROTO_TCP))
        fd = socket(AF_INET, type, IPPROTO_TCP);
    /* Nothing answers for another address, so the kernel's two minutes of trying are cut short. */
    if (fd >= 0) setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){2}, sizeof(int));
    struct gift gift = {call.id, AS_ANSWER, fd, 0, type & SOCK_CLOEXEC ? O_CLOEXEC : 0};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo") ||
        ioctl(notifier, GIVE_FD, &gift) < 0) {
        struct seccomp_notif_resp refusal = {.id = call.id, .error = -errno};
        ioctl(notifier, SECCOMP_IOCTL_NOTIF_SEND, &refusal);
    }
    if (fd >= 0) close(fd);
}
