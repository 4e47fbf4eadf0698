/* The sandbox's own TCP ports, and the names that its sockets were given. Each port stands for a
 * free one of the host's loopback. So sandboxes do not get in each other's way, none can take a
 * port on which the host expects a server of its own, and a connection leads only to a socket that
 * is known to be the sandbox's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "landlock.h"

enum { MAX_NAMES = 4096, TRIES = 8, LISTENING = 0x0a, FIRST_LINE_BYTES = 150 };

static struct name {
    ino_t inode;
    uint16_t real_port; /* in network order; 0 unless it is TCP */
    socklen_t size;
    int is_ipv6_only;
    union { union ip_address ip; struct sockaddr_storage any; } given;
} *names;
static size_t name_count;

static struct name *name_of(ino_t inode) {
    for (struct name *name = names; name < names + name_count; name++)
        if (name->inode == inode) return name;
    return NULL;
}

bool has_name(ino_t inode) { return name_of(inode); }

void forget_closed_names(void) {
    for (size_t i = name_count; i--;)
        if (!is_still_open(names[i].inode)) names[i] = names[--name_count];
}

long remember_name(ino_t inode, const void *address, socklen_t size, uint16_t real_port) {
    if (name_count == MAX_NAMES) forget_closed_sockets();
    if (name_count == MAX_NAMES) return -ENOBUFS;
    if (!(names = realloc(names, ++name_count * sizeof *names))) _exit(1);
    names[name_count - 1] = (struct name){.inode = inode, .real_port = real_port, .size = size};
    memcpy(&names[name_count - 1].given, address, size);
    return 0;
}

/* An IPv4 address as IPv6 has it. */
static struct in6_addr as_ipv6(const union ip_address *address) {
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, 0xff}};
    memcpy(mapped.s6_addr + 12, &address->v4.sin_addr, 4);
    return address->any.sa_family == AF_INET6 ? address->v6.sin6_addr : mapped;
}

static bool is_any_ipv4(const struct in6_addr *address) {
    return IN6_IS_ADDR_V4MAPPED(address) && !memcmp(address->s6_addr + 12, "\0\0\0", 4);
}

bool is_loopback_or_any(const union ip_address *given) {
    struct in6_addr address = as_ipv6(given);
    if (IN6_IS_ADDR_V4MAPPED(&address)) return address.s6_addr[12] == 127 || is_any_ipv4(&address);
    return IN6_IS_ADDR_LOOPBACK(&address) || IN6_IS_ADDR_UNSPECIFIED(&address);
}

/* The kernel lists listening sockets first, and is slow to list the rest, so it is read in sips. */
static bool is_listening(const struct name *name) {
    char buffer[FIRST_LINE_BYTES], line[256];
    unsigned state = LISTENING;
    unsigned long inode = 0;
    FILE *table = fopen(name->given.ip.any.sa_family == AF_INET ? "/proc/net/tcp" : "/proc/net/tcp6", "r");
    if (!table) return false;
    setvbuf(table, buffer, _IOFBF, sizeof buffer);
    while (state == LISTENING && inode != name->inode && fgets(line, sizeof line, table))
        sscanf(line, "%*d: %*s %*s %x %*s %*s %*s %*s %*s %lu", &state, &inode);
    fclose(table);
    return state == LISTENING && inode == name->inode;
}

static bool hears(const struct name *name, const union ip_address *to) {
    struct in6_addr own = as_ipv6(&name->given.ip), called = as_ipv6(to);
    if (is_any_ipv4(&called)) called.s6_addr[12] = 127, called.s6_addr[15] = 1;
    if (IN6_IS_ADDR_UNSPECIFIED(&called)) called = in6addr_loopback;
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&called);
    if (IN6_IS_ADDR_UNSPECIFIED(&own)) return !is_ipv4 || !name->is_ipv6_only;
    return (is_ipv4 && is_any_ipv4(&own)) || !memcmp(&own, &called, sizeof own);
}

/* Changes the port to the host's, if one of the sandbox's own sockets listens at that address. */
bool lead_to_own_port(union ip_address *to) {
    for (size_t i = name_count; is_loopback_or_any(to) && i--;) {
        const struct name *name = &names[i];
        if (!name->real_port || name->given.ip.v4.sin_port != to->v4.sin_port || !hears(name, to)) continue;
        if (!is_listening(name)) continue;
        to->v4.sin_port = name->real_port;
        return true;
    }
    return false;
}

static uint16_t real_port_of(uint16_t port) {
    for (size_t i = name_count; port && i--;)
        if (names[i].real_port && names[i].given.ip.v4.sin_port == port) return names[i].real_port;
    return 0;
}

static uint16_t free_port(void) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    if (!bind(probe, (struct sockaddr *)&address, sizeof address))
        getsockname(probe, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    close(probe);
    return address.sin_port;
}

/* Sockets that ask for one port get the same real one, so the kernel judges whether they clash. */
long bind_port(struct own_socket *own, const union ip_address *given) {
    socklen_t size = own->family == AF_INET ? sizeof given->v4 : sizeof given->v6;
    union ip_address real = *given, shown = *given;
    if (!is_loopback_or_any(given)) return -EADDRNOTAVAIL;
    if (own->type == SOCK_DGRAM) { /* it is mute, and needs only a name */
        shown.v4.sin_port = given->v4.sin_port ?: free_port();
        return has_name(own->inode) ? -EINVAL : remember_name(own->inode, &shown, size, 0);
    }
    for (int tries = 0;; tries++) {
        uint16_t shared = real_port_of(given->v4.sin_port);
        if (!(real.v4.sin_port = shared ?: free_port())) return -EADDRINUSE;
        if (!bind(own->fd, &real.any, size)) break;
        if (errno != EADDRINUSE || tries == TRIES || (shared && tries)) return -errno;
        if (shared) forget_closed_sockets();
    }
    shown.v4.sin_port = given->v4.sin_port ?: real.v4.sin_port;
    long result = remember_name(own->inode, &shown, size, real.v4.sin_port);
    if (!result && own->family == AF_INET6)
        getsockopt(own->fd, IPPROTO_IPV6, IPV6_V6ONLY, &name_of(own->inode)->is_ipv6_only, &(socklen_t){sizeof(int)});
    return result;
}

/* It gives the caller nothing that is not its own already, so the kernel may answer the rest. */
long handle_socket_name(const struct request *request, struct place *place, struct place *other) {
    (void)place, (void)other;
    struct own_socket *own;
    long inode = find_socket(request, &own);
    if (inode < 0 || !name_of(inode)) return CONTINUE;
    struct name name = *name_of(inode);
    socklen_t room;
    return read_memory(request, request->rest[1], &room, sizeof room)
               ?: write_memory(request, request->rest[0], &name.given, room < name.size ? room : name.size)
               ?: write_memory(request, request->rest[1], &name.size, sizeof name.size);
}
