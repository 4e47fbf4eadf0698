/* Puts the guest, and so every command, under a seccomp listener: the write broker's, or its own. */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../../broker/src/calls.h"
#include "../../broker/src/copy_up.h"
#include "../../broker/src/notifications.h"
#include "descriptors.h"
#include "network.h"

enum { LOAD = 0x20, IF_EQUAL = 0x15, IF_ANY_BIT = 0x45, RETURN = 0x06 };
enum { ALLOW = 0x7fff0000, NOTIFY = 0x7fc00000, REFUSE = 0x50000, NUMBER_AT = 0, ARGUMENTS_AT = 16 };
enum { PIDFD_GETFD = 438 };
/* Without the second flag, a signal could restart a call that the broker has already made. */
enum { FILTER_MODE = 1, NEW_LISTENER = 1 << 3, WAIT_KILLABLE = 1 << 5 };

static struct instruction { uint16_t code; uint8_t yes, no; uint32_t value; } code[8 * CALL_COUNT];
static unsigned short length;
/* The guest is under its own filter, and passes it with this in an unused argument. */
static uint64_t password;

static void add(uint16_t operation, uint32_t value, uint8_t yes, uint8_t no) {
    code[length++] = (struct instruction){operation, yes, no, value};
}

/* The sandbox's own filter has refused every other architecture's calls. */
static void add_call(const struct call *call, bool with_reads) {
    bool opens = call->action == DO_OPEN;
    uint32_t writing = opens ? O_WRONLY | O_RDWR | O_CREAT | O_TRUNC : W_OK;
    if (opens || call->action == DO_ACCESS) {
        add(IF_EQUAL, call->number, 0, 5);
        add(LOAD, ARGUMENTS_AT + 8 * call->rest, 0, 0);
        add(IF_ANY_BIT, writing, 2, 0);
        add(IF_ANY_BIT, O_DIRECTORY | O_PATH, 0, opens && with_reads);
        add(RETURN, ALLOW, 0, 0);
    } else {
        add(IF_EQUAL, call->number, 0, 1);
    }
    add(RETURN, NOTIFY, 0, 0);
}

static void add_for_commands(uint32_t number, uint32_t action) {
    if (!password && syscall(SYS_getrandom, &password, sizeof password, 0) < 0) die("getrandom");
    add(IF_EQUAL, number, 0, 6);
    add(LOAD, ARGUMENTS_AT + 8 * 5, 0, 0);
    add(IF_EQUAL, password, 0, 3);
    add(LOAD, ARGUMENTS_AT + 8 * 5 + 4, 0, 0);
    add(IF_EQUAL, password >> 32, 0, 1);
    add(RETURN, ALLOW, 0, 0);
    add(RETURN, action, 0, 0);
}

int connect_unwatched(int fd, const union ip_address *address, socklen_t size) {
    return syscall(SYS_connect, fd, address, size, 0, 0, password);
}

int copy_descriptor(int pidfd, int fd) { return syscall(PIDFD_GETFD, pidfd, fd, 0, 0, 0, password); }

static int install_filter(unsigned flags) {
    add(RETURN, ALLOW, 0, 0);
    struct { unsigned short length; struct instruction *code; } program = {length, code};
    return syscall(SYS_seccomp, FILTER_MODE, flags, &program);
}

static void add_renames(void) {
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++) {
        if (call->action != DO_RENAME) continue;
        add(IF_EQUAL, call->number, 0, 4);
        add(LOAD, ARGUMENTS_AT + 8 * 5, 0, 0);
        add(IF_EQUAL, OWN_RENAME, 0, 1);
        add(RETURN, ALLOW, 0, 0);
        add(RETURN, NOTIFY, 0, 0);
    }
}

static void add_chowns(uint32_t action) {
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++) {
        if (call->action != DO_CHOWN) continue;
        add(IF_EQUAL, call->number, 0, 1);
        add(RETURN, action, 0, 0);
    }
}

bool is_among(const char *word, char **words) {
    while (*words && strcmp(*words, word)) words++;
    return *words;
}

static void take_call(struct port *port) {
    struct notification call = {0};
    if (syscall(SYS_ioctl, port->fd, RECEIVE, &call)) return; /* its caller has gone */
    if (call.number == SYS_connect) take_connect(port->fd, &call);
    else if (!take_chown(port->fd, &call)) take_rename(port->fd, &call);
}

/* `wanted` may name "renames", "connects" and "owners". Other calls pass on their number alone, so the kernel
 * remembers that and skips the filter. With no listener, as under another program's, renames of
 * lower folders give EXDEV, and the host is told that nothing is diverted.
 *
 * For "connects" the sandbox's own filter lets pidfd_getfd through, so this one must refuse it. */
void watch_calls(char **wanted) {
    static struct port listener = {.on_ready = take_call};
    bool is_loosened = is_among("connects", wanted), diverts = is_loosened && can_see_connects();
    add(LOAD, NUMBER_AT, 0, 0);
    if (is_loosened) add_for_commands(PIDFD_GETFD, REFUSE | EPERM);
    unsigned short without_listener = length;
    if (diverts) add_for_commands(SYS_connect, NOTIFY);
    if (is_among("renames", wanted)) add_renames();
    if (is_among("owners", wanted)) add_chowns(NOTIFY);
    listener.fd = install_filter(NEW_LISTENER | WAIT_KILLABLE);
    if (listener.fd < 0) {
        length = without_listener;
        bool ignores_owners = is_among("owners", wanted);
        if (ignores_owners) add_chowns(REFUSE); /* with the error 0, which is success */
        bool is_filtered = prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0;
        if ((is_loosened || ignores_owners) && install_filter(0) && is_filtered) die("refusing pidfd_getfd");
        return;
    }
    if (diverts) abilities |= DIVERTS;
    syscall(SYS_ioctl, listener.fd, SET_FLAGS, WAKE_ON_SAME_CPU); /* only faster */
    watch(&listener, EPOLLIN);
}

/* Sends the listener as the stream's first byte, and keeps no copy: were the broker to die, calls
 * must fail and not wait. With it goes the channel on which the broker passes connects back. With no
 * descriptor, the byte says that the kernel gave no listener.
 * `also` may name "reads", "execs" and "connects", which otherwise pass the broker by. */
void submit_to_broker(char **also) {
    bool with_reads = is_among("reads", also), with_execs = is_among("execs", also);
    add(LOAD, NUMBER_AT, 0, 0);
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++)
        if (call->action != DO_CONNECT && (with_execs || call->action != DO_EXEC)) add_call(call, with_reads);
    if (is_among("connects", also)) {
        add_for_commands(SYS_connect, NOTIFY);
        abilities |= DIVERTS;
    }
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel)) die("socketpair");
    int listener = install_filter(NEW_LISTENER | WAIT_KILLABLE);
    struct iovec byte = {"L", 1};
    if (listener < 0 && write(1, "-", 1) == 1) die("no seccomp listener");
    if (!send_descriptors(1, &byte, 1, (int[]){listener, channel[1]}, 2)) die("sending the listener");
    close(listener);
    close(channel[1]);
    take_connects_from(channel[0]);
}
