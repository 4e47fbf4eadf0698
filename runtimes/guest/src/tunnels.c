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

#include "network.h"

struct tunnel {
    struct port port;
    char *queued;
    uint32_t length, credit;
    bool connecting, at_end, finishing;
};

static struct tunnel tunnels[MAX_TUNNELS];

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

/* Another service calls the address of the host's name, from one that is not 127.0.0.1. So it does
 * not reach, or pass for, what a server keeps for its own machine. */
static void dial(struct tunnel *tunnel, uint16_t port, enum dialling how) {
    struct endpoint old = {{[10] = 0xff, 0xff, 127, 0, how == AS_PEER, 1}, port}, new = {{[15] = 1}, port};
    struct endpoint peer = {{[10] = 0xff, 0xff, 127, 0, 2, 2}, 0};
    union ip_address address, own;
    socklen_t size = address_of(how == OVER_IPV6 ? &new : &old, false, &address);
    begin(tunnel, socket(address.any.sa_family, SOCK_STREAM | SOCKET_FLAGS, 0), true);
    if (tunnel->port.fd < 0) return;
    address_of(&peer, false, &own);
    if (how == AS_PEER && bind(tunnel->port.fd, &own.any, size)) fail(tunnel, errno);
    else if (connect_unwatched(tunnel->port.fd, &address, size) && errno != EINPROGRESS) fail(tunnel, errno);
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

static void handle_tunnel_request(const struct header *header, const char *body) {
    struct tunnel *tunnel = &tunnels[header->channel % MAX_TUNNELS];
    if (!tunnel->port.on_ready) tunnel->port.fd = -1; /* never begun, and 0 is the host's stream */
    switch (header->kind) {
    case ACCEPT: begin(tunnel, take_caller(number_in(header, body)), false); break;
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

void handle_network_request(const struct header *header, const char *body) {
    struct endpoint place;
    if (header->kind == LISTEN || header->kind == ANSWER) take_fixed(&place, sizeof place, header, body);
    switch (header->kind) {
    case LISTEN: open_listener(header->channel, &place, header->detail); break;
    case UNLISTEN: close_listener(header->channel); break;
    case ANSWER: answer_query(&place, body + sizeof place, header->length - sizeof place); break;
    case ROUTE: route_connect(header->channel, header->detail, number_in(header, body)); break;
    case WATCH_LOOPBACK: ask_about_loopback(header->detail); break;
    default: handle_tunnel_request(header, body);
    }
}
