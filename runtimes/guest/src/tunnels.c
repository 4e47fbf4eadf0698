/* TCP connections on the sandbox's loopback, carried over the stream. The host numbers them,
 * and a number stays taken until the host hangs up. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

struct tunnel {
    struct port port;
    char *queued;
    uint32_t length, credit;
    bool connecting, at_end, finishing;
};

static struct tunnel tunnels[MAX_TUNNELS];
static struct port listener = {.fd = -1};

static void tell(struct tunnel *tunnel, enum event kind, int error) {
    send_frame(kind, error, tunnel - tunnels, NULL, 0);
}

static void release(struct tunnel *tunnel) {
    close_port(&tunnel->port);
    free(tunnel->queued);
    tunnel->queued = NULL;
    tunnel->length = 0;
}

static void fail(struct tunnel *tunnel, int error) {
    release(tunnel);
    tell(tunnel, FAILED, error);
}

static void rewatch(struct tunnel *tunnel) {
    bool reads = tunnel->credit && !tunnel->at_end, writes = tunnel->length || tunnel->connecting;
    watch(&tunnel->port, (reads ? EPOLLIN : 0) | (writes ? EPOLLOUT : 0));
}

static void pull(struct tunnel *tunnel) {
    static char chunk[TUNNEL_WINDOW / 2];
    if (tunnel->port.fd < 0 || !tunnel->credit || tunnel->at_end) return;
    size_t most = tunnel->credit < sizeof chunk ? tunnel->credit : sizeof chunk;
    ssize_t length = read(tunnel->port.fd, chunk, most);
    if (length > 0) {
        tunnel->credit -= length;
        send_frame(RECEIVED, 0, tunnel - tunnels, chunk, length);
    } else if (length == 0) {
        tunnel->at_end = true;
        tell(tunnel, FINISHED, 0);
    } else if (errno != EAGAIN) {
        fail(tunnel, errno);
    }
}

static void push(struct tunnel *tunnel) {
    if (!tunnel->length) return;
    ssize_t written = send(tunnel->port.fd, tunnel->queued, tunnel->length, MSG_NOSIGNAL);
    if (written < 0) {
        int error = errno;
        if (error == EAGAIN) return;
        pull(tunnel); /* a server may answer and close before it has read the whole request */
        if (tunnel->port.fd >= 0) fail(tunnel, error);
        return;
    }
    uint32_t taken = written;
    memmove(tunnel->queued, tunnel->queued + taken, tunnel->length -= taken);
    send_frame(SENT, 0, tunnel - tunnels, &taken, sizeof taken);
    if (!tunnel->length && tunnel->finishing) shutdown(tunnel->port.fd, SHUT_WR);
}

static void on_ready(struct port *port) {
    struct tunnel *tunnel = (struct tunnel *)port;
    if (tunnel->connecting) {
        int error = 0;
        getsockopt(port->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        tunnel->connecting = false;
        if (error) fail(tunnel, error);
        else tell(tunnel, CONNECTED, 0);
    }
    pull(tunnel);
    push(tunnel);
    rewatch(tunnel);
}

static void begin(struct tunnel *tunnel, int fd, bool connecting) {
    *tunnel = (struct tunnel){
        .port = {.fd = fd, .on_ready = on_ready}, .credit = TUNNEL_WINDOW, .connecting = connecting};
    if (fd < 0) fail(tunnel, errno);
    else setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static struct sockaddr_in loopback(uint16_t port) {
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static void dial(struct tunnel *tunnel, uint16_t port, bool over_ipv6) {
    struct sockaddr_in old = loopback(port);
    struct sockaddr_in6 new = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    begin(tunnel, socket(over_ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0), true);
    if (tunnel->port.fd < 0) return;
    int failed = over_ipv6 ? connect(tunnel->port.fd, (struct sockaddr *)&new, sizeof new)
                           : connect(tunnel->port.fd, (struct sockaddr *)&old, sizeof old);
    if (failed && errno != EINPROGRESS) fail(tunnel, errno);
}

/* One connection is announced at a time. The rest wait in the kernel until the host has room. */
static void on_caller(struct port *port) {
    watch(port, 0);
    send_frame(CALLING, 0, 0, NULL, 0);
}

static void start_listening(void) {
    struct sockaddr_in address = loopback(0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCKET_FLAGS, 0);
    bool failed = fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) ||
                  listen(fd, SOMAXCONN) ||
                  getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    uint32_t port = ntohs(address.sin_port);
    send_frame(LISTENING, failed ? errno : 0, 0, &port, sizeof port);
    listener = (struct port){.fd = fd, .on_ready = on_caller};
    if (failed) close_port(&listener);
    watch(&listener, EPOLLIN);
}

static void queue(struct tunnel *tunnel, const char *data, uint32_t size) {
    if (tunnel->port.fd < 0 || !size) return;
    char *grown = NULL;
    if (tunnel->length + size <= TUNNEL_WINDOW) grown = realloc(tunnel->queued, tunnel->length + size);
    if (!grown) {
        fail(tunnel, ENOMEM);
        return;
    }
    memcpy((tunnel->queued = grown) + tunnel->length, data, size);
    tunnel->length += size;
    push(tunnel);
}

void handle_tunnel_request(const struct header *header, const char *body) {
    if (header->kind == LISTEN) {
        start_listening();
        return;
    }
    struct tunnel *tunnel = &tunnels[header->channel % MAX_TUNNELS];
    if (!tunnel->port.on_ready) tunnel->port.fd = -1; /* never begun, and 0 is the host's stream */
    switch (header->kind) {
    case ACCEPT:
        begin(tunnel, accept4(listener.fd, NULL, NULL, SOCKET_FLAGS), false);
        watch(&listener, EPOLLIN);
        break;
    case DIAL: dial(tunnel, number_in(header, body), header->detail); break;
    case SEND: queue(tunnel, body, header->length); break;
    case WIDEN: tunnel->credit += number_in(header, body); break;
    case FINISH:
        tunnel->finishing = true;
        if (!tunnel->length) shutdown(tunnel->port.fd, SHUT_WR);
        break;
    case HANG_UP:
        /* A reset, so that a stream which was cut short does not pass for a whole one. */
        if (header->detail)
            setsockopt(tunnel->port.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        release(tunnel);
        tell(tunnel, HUNG_UP, 0);
        break;
    }
    rewatch(tunnel);
}
