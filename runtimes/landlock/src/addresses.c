/* bind, listen and connect. The broker makes each on its own copies of the socket and the address. */
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "landlock.h"

#define UNIX_PATH_AT offsetof(struct sockaddr_un, sun_path)
enum { MOST_DIVERTED = 128 };

struct address {
    union { union ip_address ip; struct sockaddr_un local; struct sockaddr_storage any; };
    char end; /* so that a path which fills its room still ends */
    socklen_t size;
};

/* The connects that the guest has been asked to lead to the proxy. */
static struct diverted { uint64_t id; ino_t inode; bool is_local, is_connected; } diverted[MOST_DIVERTED];
static size_t diverted_count;

static long read_address(const struct request *request, struct address *address) {
    *address = (struct address){.size = request->rest[1]};
    if (address->size < sizeof(sa_family_t) || address->size > sizeof address->any) return -EINVAL;
    return read_memory(request, request->rest[0], address, address->size) ? -EFAULT : 0;
}

static bool is_ip(const struct own_socket *own) { return own->family == AF_INET || own->family == AF_INET6; }

static long check_ip_address(const struct own_socket *own, const struct address *address) {
    if (address->ip.any.sa_family != own->family) return -EAFNOSUPPORT;
    return is_ip_address(&address->ip, address->size) ? 0 : -EINVAL;
}

static bool is_unix_path(const struct address *address) {
    return address->size > UNIX_PATH_AT && *address->local.sun_path;
}

/* Abstract names are the whole machine's, so the sandbox's get a start of their own. */
static long make_abstract_name_own(struct address *address) {
    char start[16];
    if (address->size <= UNIX_PATH_AT) return 0;
    size_t added = sprintf(start, "fh%x/", guest_pid), length = address->size - UNIX_PATH_AT - 1;
    if (address->size + added > sizeof address->local) return -ENAMETOOLONG;
    memmove(address->local.sun_path + 1 + added, address->local.sun_path + 1, length);
    memcpy(address->local.sun_path + 1, start, added);
    address->size += added;
    return 0;
}

static long bind_unix(const struct request *request, struct place *place, struct own_socket *own,
                      struct address *given) {
    struct address real = *given;
    long result;
    if (given->local.sun_family != AF_UNIX || given->size > sizeof given->local) return -EINVAL;
    if (is_unix_path(given)) {
        const char *path = (const char *)given + UNIX_PATH_AT;
        result = locate_socket_file(request, place, path) ?: bind_socket_file(place, own->fd, place->leaf);
        given->size = UNIX_PATH_AT + strlen(path) + 1;
    } else {
        result = make_abstract_name_own(&real) ?: result_of(bind(own->fd, &real.ip.any, real.size));
    }
    if (result) return result == CONTINUE ? -EROFS : result;
    return given->size > UNIX_PATH_AT ? remember_name(own->inode, given, given->size, 0) : 0;
}

static long bind_as_given(const struct own_socket *own, const struct address *address) {
    long result = result_of(bind(own->fd, &address->ip.any, address->size));
    if (result != -EADDRINUSE) return result;
    forget_closed_sockets(); /* the broker's copy of a closed one may have the port */
    return result_of(bind(own->fd, &address->ip.any, address->size));
}

/* Finds the broker's copy of the caller's socket. One that is in use already gives `refusal`. */
static long unused_socket(const struct request *request, struct own_socket **own, long refusal) {
    long inode = find_socket(request, own);
    if (inode < 0 || !*own) return inode < 0 ? inode : refusal;
    return (*own)->fd < 0 ? renew_socket(request, *own) : 0;
}

long handle_any_bind(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    struct own_socket *own;
    struct address address;
    long result = unused_socket(request, &own, -EINVAL) ?: read_address(request, &address);
    if (result) return result;
    if (own->family == AF_UNIX) return bind_unix(request, place, own, &address);
    if (is_ip(own) && !is_network_open) return check_ip_address(own, &address) ?: bind_port(own, &address.ip);
    result = bind_as_given(own, &address);
    if (!result && !is_ip(own)) let_go(own);
    return result;
}

long handle_listen(const struct request *request, struct place *place, struct place *other) {
    (void)place, (void)other;
    struct own_socket *own;
    long result = unused_socket(request, &own, ANSWERED);
    if (result) return result == ANSWERED ? 0 : result; /* it only asks for another backlog */
    if (is_ip(own) && !is_network_open && !has_name(own->inode))
        result = bind_port(own, &(union ip_address){.any.sa_family = own->family});
    result = result ?: result_of(listen(own->fd, request->rest[0]));
    if (!result) let_go(own);
    return result;
}

static struct diverted *diverted_with(uint64_t id, ino_t inode) {
    for (struct diverted *each = diverted; each < diverted + diverted_count; each++)
        if (each->id == id || each->inode == inode) return each;
    return NULL;
}

static long after_connect(struct own_socket *own, long result) {
    if (result == -EAGAIN || result == LATER) return result;
    struct diverted *call = diverted_with(0, own->inode);
    bool has_begun = !result || result == -EINPROGRESS;
    if (call) call->is_connected = has_begun;
    if (has_begun && own->type != SOCK_DGRAM) let_go(own);
    else close_copy(own->inode);
    return result;
}

/* The broker never waits. A caller that would is tried again until the kernel knows the outcome. */
static long connect_to(const struct request *request, struct own_socket *own, const struct address *to) {
    int flags = fcntl(own->fd, F_GETFL);
    if (!(flags & O_NONBLOCK)) fcntl(own->fd, F_SETFL, flags | O_NONBLOCK);
    long result = result_of(connect(own->fd, &to->ip.any, to->size));
    if (result == -EINPROGRESS && (!(flags & O_NONBLOCK) || request->thread == guest_pid))
        result = result_of(connect(own->fd, &to->ip.any, to->size));
    if (!(flags & O_NONBLOCK)) fcntl(own->fd, F_SETFL, flags);
    if (result == -EALREADY || result == -EAGAIN) {
        if (!(flags & O_NONBLOCK)) return LATER;
        if (result == -EALREADY) result = -EINPROGRESS;
    }
    return after_connect(own, result);
}

static long connect_unix(const struct request *request, struct place *place, struct own_socket *own,
                         struct address *to) {
    if (to->local.sun_family != AF_UNIX || to->size > sizeof to->local) return -EINVAL;
    if (!is_unix_path(to)) return make_abstract_name_own(to) ?: connect_to(request, own, to);
    long result = walk_to(request, place, AT_FDCWD, (const char *)to + UNIX_PATH_AT, FOLLOW_LINK);
    if (result || !place->exists) return result ?: -ENOENT;
    if (!place->tree || !S_ISSOCK(place->facts.st_mode)) return -ECONNREFUSED;
    if ((place->object = openat(place->view_folder, place->view_leaf, O_PATH | O_NOFOLLOW)) < 0) return -errno;
    strcpy(to->local.sun_path, path_of_descriptor(place->object));
    to->size = sizeof to->local;
    return connect_to(request, own, to);
}

/* The guest has no more rights than a command: it can lead the socket only to a port of its own. */
static long divert(const struct request *request, struct own_socket *own, const struct address *to) {
    struct stopped_connect stopped = {request->id, to->ip};
    if (diverted_count == MOST_DIVERTED || diverted_with(0, own->inode)) return LATER;
    if (!pass_to_guest(&stopped, own->fd)) return LATER;
    diverted[diverted_count++] = (struct diverted){request->id, own->inode, is_loopback_or_any(&to->ip), false};
    return ANSWERED;
}

/* The result of a diverted connect, given what the guest says of it. */
long settle_connect(uint64_t id, int error) {
    struct diverted *found = diverted_with(id, 0), call = *found;
    *found = diverted[--diverted_count];
    if (!call.is_connected) close_copy(call.inode);
    if (error != KERNEL_CONNECTS) return -(long)(uint8_t)error;
    return call.is_connected ? 0 : call.is_local ? -ECONNREFUSED : -ENETUNREACH;
}

long handle_any_connect(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    struct own_socket *own;
    struct address to;
    long result = unused_socket(request, &own, -EISCONN) ?: read_address(request, &to);
    if (result) return result;
    if (own->family == AF_UNIX) return connect_unix(request, place, own, &to);
    if (!is_ip(own) || is_network_open) return connect_to(request, own, &to);
    if (own->type == SOCK_DGRAM) return -ENETUNREACH;
    if ((result = check_ip_address(own, &to))) return result;
    if (lead_to_own_port(&to.ip)) return connect_to(request, own, &to);
    return request->thread == guest_pid ? -ECONNREFUSED : divert(request, own, &to);
}
