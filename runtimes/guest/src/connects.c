/* Diverts TCP connections that have no route. A stopped connect is put to the host, which may have
 * the caller's own socket connected to one of the guest's ports instead. So the socket keeps its
 * options, and the guest needs no port of its own for each destination.
 *
 * This enforces nothing: a call that gets past it finds only the sandbox's loopback. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "../../broker/src/notifications.h"
#include "descriptors.h"
#include "network.h"

enum { PIDFD_OPEN = 434, PIDFD_OF_THREAD = O_EXCL, MAX_DIVERTED = 8192 };

static struct asked {
    uint64_t id;
    int socket; /* 0 when the entry is free */
    bool is_ipv6;
    struct endpoint to;
} asked[MAX_CHANNELS];

/* The connections that wait at the guest's ports, and where each was meant to go. */
static struct diverted { struct endpoint from, to; } diverted[MAX_DIVERTED];
static size_t diverted_count;

static struct port broker = {.fd = -1};
static int own_listener = -1;
static bool asks_about_loopback;

static void finish(uint64_t id, int error) {
    if (broker.fd >= 0) {
        send(broker.fd, &(struct connect_result){id, error}, sizeof(struct connect_result), MSG_DONTWAIT);
        return;
    }
    struct response response = {.id = id};
    if (error == KERNEL_CONNECTS) response.flags = RESPONSE_CONTINUES;
    else response.error = -error;
    syscall(SYS_ioctl, own_listener, RESPOND, &response);
}

static bool is_loopback(const struct endpoint *place) {
    struct in6_addr address;
    memcpy(&address, place->address, sizeof address);
    if (IN6_IS_ADDR_V4MAPPED(&address)) return place->address[12] == 127 || !place->address[12];
    return IN6_IS_ADDR_LOOPBACK(&address) || IN6_IS_ADDR_UNSPECIFIED(&address);
}

/* The guest never waits. Once this has begun, the caller's own call only sees it to its end. */
static int start_connecting(int fd, const union ip_address *to, bool checks) {
    socklen_t size = to->any.sa_family == AF_INET ? sizeof to->v4 : sizeof to->v6;
    int flags = fcntl(fd, F_GETFL);
    if (!(flags & O_NONBLOCK)) fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    int error = connect_unwatched(fd, to, size) ? errno : 0;
    if (error == EINPROGRESS && checks) error = connect_unwatched(fd, to, size) ? errno : 0;
    if (!(flags & O_NONBLOCK)) fcntl(fd, F_SETFL, flags);
    if (error != EINPROGRESS && error != EALREADY) return error;
    return flags & O_NONBLOCK ? EINPROGRESS : KERNEL_CONNECTS;
}

/* Not so for a repeated connect, which only asks how the first one went. */
static bool is_new_tcp_socket(int fd, int family) {
    struct tcp_info facts;
    int own_family = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &own_family, &(socklen_t){sizeof own_family});
    return own_family == family && !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &facts, &(socklen_t){sizeof facts}) &&
           facts.tcpi_state == TCP_CLOSE;
}

/* Takes over `fd`, a copy of the caller's socket. */
static void consider(const struct stopped_connect *call, int fd) {
    struct endpoint to = endpoint_of(&call->to);
    int family = call->to.any.sa_family, result = KERNEL_CONNECTS;
    uint32_t number = 0;
    while (number < MAX_CHANNELS && asked[number].socket) number++;
    bool asks = number < MAX_CHANNELS && (asks_about_loopback || !is_loopback(&to)) && is_new_tcp_socket(fd, family);
    if (asks && is_loopback(&to)) { /* the sandbox's own server comes first, and answers at once */
        result = start_connecting(fd, &call->to, true);
        asks = result == ECONNREFUSED;
    }
    if (!asks) {
        close(fd);
        finish(call->id, result);
        return;
    }
    asked[number] = (struct asked){call->id, fd, family == AF_INET6, to};
    send_frame(CONNECTING, !(fcntl(fd, F_GETFL) & O_NONBLOCK), number, &to, sizeof to);
}

static struct diverted *find_diverted(const struct endpoint *from) {
    for (size_t i = 0; i < diverted_count; i++)
        if (!memcmp(&diverted[i].from, from, sizeof *from)) return &diverted[i];
    return NULL;
}

void recall_destination(const struct endpoint *from, struct endpoint *to) {
    struct diverted *found = find_diverted(from);
    if (!found) return;
    *to = found->to;
    *found = diverted[--diverted_count];
}

/* Returns the result that the caller is to get. */
static int divert(const struct asked *call, uint16_t port) {
    if (diverted_count == MAX_DIVERTED) return EAGAIN;
    struct endpoint own = {.address = {[10] = 0xff, 0xff, 127, 0, 0, 1}, .port = port};
    union ip_address address;
    address_of(&own, call->is_ipv6, &address);
    if (call->is_ipv6) setsockopt(call->socket, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    int error = start_connecting(call->socket, &address, false);
    if (error > 0 && error != EINPROGRESS) return error;
    getsockname(call->socket, &address.any, &(socklen_t){sizeof address});
    struct endpoint from = endpoint_of(&address);
    struct diverted *stale = find_diverted(&from);
    *(stale ? stale : &diverted[diverted_count++]) = (struct diverted){from, call->to};
    return error;
}

void route_connect(uint32_t number, int error, uint16_t port) {
    struct asked *call = &asked[number];
    if (!call->socket) return;
    if (!error) error = port ? divert(call, port) : KERNEL_CONNECTS;
    close(call->socket);
    call->socket = 0;
    finish(call->id, error);
}

void ask_about_loopback(bool asks) { asks_about_loopback = asks; }

static int open_pidfd(pid_t thread) {
    int pidfd = syscall(PIDFD_OPEN, thread, PIDFD_OF_THREAD);
    if (pidfd >= 0) return pidfd;
    char status[1024], *leader; /* before Linux 6.9, only a process has a pidfd */
    if (read_file(status, sizeof status, "/proc/%d/status", thread) <= 0) return -1;
    return (leader = strstr(status, "\nTgid:")) ? syscall(PIDFD_OPEN, atoi(leader + 6), 0) : -1;
}

/* A copy of the caller's socket, or -1 if the call is none of ours or cannot be read. */
static int fetch(const struct notification *call, struct stopped_connect *stopped) {
    size_t size = address_size(call->arguments[2]);
    struct iovec here = {&stopped->to, size}, there = {(void *)(uintptr_t)call->arguments[1], size};
    errno = 0;
    if (process_vm_readv(call->thread, &here, 1, &there, 1, 0) != (ssize_t)size) return -1;
    if (!is_ip_address(&stopped->to, size)) return -1;
    int pidfd = open_pidfd(call->thread), fd = copy_descriptor(pidfd, call->arguments[0]);
    if (pidfd >= 0) close(pidfd);
    return fd;
}

void take_connect(int listener, const struct notification *call) {
    struct stopped_connect stopped = {.id = call->id};
    own_listener = listener;
    int fd = fetch(call, &stopped);
    /* A process that changed its user with no exec, as apt's and nginx's do, opens to nothing less. */
    if (fd < 0 && errno == EPERM && use_tracing(true)) {
        fd = fetch(call, &stopped);
        use_tracing(false);
    } else if (fd < 0 && errno == EPERM && take_ids_of(call->thread)) {
        fd = fetch(call, &stopped);
        take_own_ids();
    }
    if (fd < 0) finish(call->id, KERNEL_CONNECTS);
    else consider(&stopped, fd);
}

static void hear_broker(struct port *port) {
    struct stopped_connect stopped;
    int fds[MAX_PASSED];
    int count = receive_descriptors(port->fd, &(struct iovec){&stopped, sizeof stopped}, 1, fds);
    if (count < 0) close_port(port);
    else if (count == 0) finish(stopped.id, KERNEL_CONNECTS); /* no descriptor was free */
    else consider(&stopped, *fds);
}

void take_connects_from(int channel) {
    broker = (struct port){.fd = channel, .on_ready = hear_broker};
    watch(&broker, EPOLLIN);
}

/* Whether the guest may look into its own descendants. Yama can forbid even that. */
bool can_see_connects(void) {
    char scope[8];
    if (read_file(scope, sizeof scope, "/proc/sys/kernel/yama/ptrace_scope") > 0 && *scope > '1') return false;
    int pidfd = syscall(PIDFD_OPEN, getpid(), 0), fd = copy_descriptor(pidfd, 0);
    if (pidfd >= 0) close(pidfd);
    return fd >= 0 && !close(fd);
}
