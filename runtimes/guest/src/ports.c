/* The ports on which the guest listens for the host: for connections, and for name lookups. */
#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "network.h"

static const uint8_t IPV4_PREFIX[12] = {[10] = 0xff, 0xff};

static struct listener {
    struct port port;
    int caller; /* the connection that was announced, or 0 */
} listeners[MAX_LISTENERS];

static struct port lookups = {.fd = -1};
static uint32_t unanswered;

struct endpoint endpoint_of(const union ip_address *address) {
    struct endpoint place = {.port = ntohs(address->v4.sin_port)};
    if (address->any.sa_family == AF_INET6) {
        memcpy(place.address, &address->v6.sin6_addr, sizeof place.address);
    } else {
        memcpy(place.address, IPV4_PREFIX, sizeof IPV4_PREFIX);
        memcpy(place.address + sizeof IPV4_PREFIX, &address->v4.sin_addr, 4);
    }
    return place;
}

socklen_t address_of(const struct endpoint *place, bool as_ipv6, union ip_address *address) {
    if (as_ipv6 || memcmp(place->address, IPV4_PREFIX, sizeof IPV4_PREFIX)) {
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(place->port)};
        memcpy(&address->v6.sin6_addr, place->address, sizeof place->address);
        return sizeof address->v6;
    }
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(place->port)};
    memcpy(&address->v4.sin_addr, place->address + sizeof IPV4_PREFIX, 4);
    return sizeof address->v4;
}

static int discard(int fd) {
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static int bound_socket(const struct endpoint *place, int type) {
    union ip_address address;
    socklen_t size = address_of(place, false, &address);
    int fd = socket(address.any.sa_family, type | SOCKET_FLAGS, 0);
    if (fd < 0) return -1;
    if (type == SOCK_STREAM && place->port) setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return bind(fd, &address.any, size) ? discard(fd) : fd;
}

static struct endpoint own_end_of(int fd) {
    union ip_address address = {0};
    getsockname(fd, &address.any, &(socklen_t){sizeof address});
    return endpoint_of(&address);
}

/* A port announces one connection at a time. The rest wait in the kernel until the host has room. */
static void on_caller(struct port *port) {
    struct listener *listener = (struct listener *)port;
    union ip_address peer = {0};
    int fd = accept4(port->fd, &peer.any, &(socklen_t){sizeof peer}, SOCKET_FLAGS);
    if (fd < 0) return;
    listener->caller = fd;
    watch(port, 0);
    struct endpoint from = endpoint_of(&peer), to = own_end_of(fd);
    recall_destination(&from, &to);
    send_frame(CALLING, 0, listener - listeners, &to, sizeof to);
}

int take_caller(uint32_t number) {
    struct listener *listener = &listeners[number % MAX_LISTENERS];
    int fd = listener->caller;
    errno = ENOTCONN;
    if (!fd) return -1;
    listener->caller = 0;
    watch(&listener->port, EPOLLIN);
    return fd;
}

static void on_query(struct port *port) {
    struct { struct endpoint asker; char bytes[MAX_QUERY]; } query;
    union ip_address peer;
    while (unanswered < QUERY_WINDOW) {
        ssize_t size = recvfrom(port->fd, query.bytes, MAX_QUERY, 0, &peer.any, &(socklen_t){sizeof peer});
        if (size < 0) return;
        query.asker = endpoint_of(&peer);
        unanswered++;
        send_frame(QUERY, 0, 0, &query, sizeof query.asker + size);
    }
    watch(port, 0);
}

void answer_query(const struct endpoint *asker, const char *answer, size_t size) {
    union ip_address peer;
    socklen_t peer_size = address_of(asker, false, &peer);
    if (size) sendto(lookups.fd, answer, size, 0, &peer.any, peer_size);
    if (unanswered) unanswered--;
    watch(&lookups, EPOLLIN);
}

/* Lookups come as datagrams. A pod and landlock have none, so there they come as connections. */
void open_listener(uint32_t number, const struct endpoint *place, bool for_lookups) {
    struct listener *listener = &listeners[number % MAX_LISTENERS];
    int fd = for_lookups && !is_landlocked ? bound_socket(place, SOCK_DGRAM) : -1, error = 0;
    if (fd >= 0) {
        lookups = (struct port){.fd = fd, .on_ready = on_query};
        watch(&lookups, EPOLLIN);
    } else {
        fd = bound_socket(place, SOCK_STREAM);
        if (fd >= 0 && listen(fd, SOMAXCONN)) fd = discard(fd);
        if (fd < 0) error = errno;
        listener->port = (struct port){.fd = fd, .on_ready = on_caller};
        if (!listener->caller) watch(&listener->port, EPOLLIN);
    }
    uint32_t port = error ? 0 : own_end_of(fd).port;
    send_frame(LISTENING, error, number, &port, sizeof port);
}

void close_listener(uint32_t number) {
    struct listener *listener = &listeners[number % MAX_LISTENERS];
    if (listener->port.on_ready) close_port(&listener->port);
}
