/* Making the sandbox's sockets. The broker keeps a copy of each until it is connected or listens,
 * because it must make those calls itself, and Docker lets it take no copy later.
 *
 * A datagram can name any address behind a pointer, so no socket here sends datagrams, but for an
 * open network's UDP. A Unix datagram socket becomes a packet socket, which has one peer. A UDP
 * socket is mute: Java needs one to list the interfaces. */
#include <dirent.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "landlock.h"

enum { TYPE_BITS = 0xf, ROUTING = 0, FIRST_CLEARING = 256, KEY_BYTES = 16, RETURN = 0x06 };

static struct own_socket *sockets; /* one whose `fd` is -1 can be made again */
static size_t socket_count, clear_at = FIRST_CLEARING;
static ino_t *open_inodes;
static size_t open_count;

static void note_sockets_of(pid_t pid, void *unused) {
    (void)unused;
    char text[32];
    snprintf(text, sizeof text, "/proc/%d/fd", pid);
    DIR *folder = is_inside(pid) ? opendir(text) : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        ssize_t length = readlinkat(dirfd(folder), entry->d_name, text, sizeof text - 1);
        if (length < 9 || memcmp(text, "socket:[", 8)) continue;
        if (!(open_inodes = realloc(open_inodes, ++open_count * sizeof *open_inodes))) _exit(1);
        open_inodes[open_count - 1] = strtoull(text + 8, NULL, 10);
    }
    if (folder) closedir(folder);
}

static int by_inode(const void *one, const void *other) {
    return (*(const ino_t *)one > *(const ino_t *)other) - (*(const ino_t *)one < *(const ino_t *)other);
}

/* As of the last forget_closed_sockets. */
bool is_still_open(ino_t inode) {
    return open_count && bsearch(&inode, open_inodes, open_count, sizeof inode, by_inode);
}

/* The broker is not told of a close. Entries stay where they are, so that pointers to them hold. */
void forget_closed_sockets(void) {
    open_count = 0;
    each_marked(note_sockets_of, NULL);
    if (open_count) qsort(open_inodes, open_count, sizeof *open_inodes, by_inode);
    for (struct own_socket *own = sockets; own < sockets + socket_count; own++)
        if (own->inode && !is_still_open(own->inode)) let_go(own);
    forget_closed_names();
}

void let_go(struct own_socket *own) {
    if (own->fd >= 0) close(own->fd);
    *own = (struct own_socket){.fd = -1};
}

static struct own_socket *with_inode(ino_t inode) {
    for (struct own_socket *own = sockets; own < sockets + socket_count; own++)
        if (own->inode == inode) return own;
    return NULL;
}

/* A closed socket stays in a program's epoll set for as long as any copy is open. So the broker
 * closes its own after a failed connect, and makes a new socket if the program tries again. */
void close_copy(ino_t inode) {
    struct own_socket *own = with_inode(inode);
    if (own && own->fd >= 0) close(own->fd), own->fd = -1;
}

static struct own_socket *free_entry(void) {
    if (!with_inode(0) && socket_count >= clear_at) {
        forget_closed_sockets();
        clear_at = with_inode(0) ? clear_at : 2 * clear_at;
    }
    struct own_socket *own = with_inode(0);
    if (own) return own;
    if (!(sockets = realloc(sockets, ++socket_count * sizeof *sockets))) _exit(1);
    return &sockets[socket_count - 1];
}

/* Gives the inode of the caller's socket. `found` is NULL if that is connected or listens. */
long find_socket(const struct request *request, struct own_socket **found) {
    struct stat facts;
    if (request->folder < 0 || stat(link_of_caller(request, request->folder), &facts)) return -EBADF;
    if (!S_ISSOCK(facts.st_mode)) return -ENOTSOCK;
    *found = with_inode(facts.st_ino);
    return facts.st_ino;
}

/* Neither can be undone: every send gives EPIPE, and a locked filter drops all that arrives. */
static bool make_mute(int fd) {
    struct { uint16_t code; uint8_t yes, no; uint32_t value; } drop = {.code = RETURN};
    struct { unsigned short length; void *code; } filter = {1, &drop};
    return (!shutdown(fd, SHUT_WR) || errno == ENOTCONN) && /* it takes effect even so */
           !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) &&
           !setsockopt(fd, SOL_SOCKET, SO_LOCK_FILTER, &(int){1}, sizeof(int));
}

/* Keeps a TCP socket to the sandbox, from both sides. Undoing the first option takes CAP_NET_RAW, so
 * not even a server on every address hears another machine. By the second, the kernel drops each
 * segment that lacks the sandbox's signature, so no other program of the host can connect. */
static bool keep_inside(int fd, int family, int type) {
    static struct tcp_md5sig key = {.tcpm_flags = TCP_MD5SIG_FLAG_PREFIX, .tcpm_keylen = KEY_BYTES};
    static bool has_key;
    if (setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", sizeof "lo")) return false;
    if ((type & TYPE_BITS) == SOCK_DGRAM) return make_mute(fd);
    if (!signs_segments) return true;
    if (!has_key && !(has_key = syscall(SYS_getrandom, key.tcpm_key, KEY_BYTES, 0) == KEY_BYTES)) return false;
    struct sockaddr_in6 peers[] = {{.sin6_family = family}, {AF_INET6, .sin6_addr.s6_addr = {[10] = 0xff, 0xff}}};
    for (int i = 0; i < (family == AF_INET6 ? 2 : 1); i++) { /* every address, and every IPv4 one */
        memcpy(&key.tcpm_addr, &peers[i], sizeof *peers);
        if (setsockopt(fd, IPPROTO_TCP, TCP_MD5SIG_EXT, &key, sizeof key)) return false;
    }
    return true;
}

static long make_socket(struct own_socket *own, int family, int type, int protocol) {
    struct stat facts;
    int fd = socket(family, type, protocol);
    if (fd < 0 && errno == EMFILE) forget_closed_sockets(), fd = socket(family, type, protocol);
    bool is_free = is_network_open || family == AF_UNIX || family == AF_NETLINK;
    long result = fd < 0 || !(is_free || keep_inside(fd, family, type)) || fstat(fd, &facts) ? -errno : 0;
    *own = (struct own_socket){result ? 0 : facts.st_ino, fd, family, type & TYPE_BITS};
    if (result) let_go(own);
    return result;
}

/* Gives the caller a new socket in place of one whose copy was closed. */
long renew_socket(const struct request *request, struct own_socket *own) {
    int flags = descriptor_field(request, request->folder, "flags:");
    long result = make_socket(own, own->family, own->type | (flags & O_NONBLOCK), 0);
    result = result ?: put_descriptor(request, own->fd, flags, request->folder);
    return result < 0 ? result : 0;
}

static int as_connected_type(int type) {
    bool has_datagrams = (type & TYPE_BITS) == SOCK_DGRAM || (type & TYPE_BITS) == SOCK_RAW;
    return has_datagrams ? (type & ~TYPE_BITS) | SOCK_SEQPACKET : type;
}

static bool is_allowed(int family, int type, int protocol) {
    if (family == AF_NETLINK) return protocol == ROUTING; /* it reaches only the kernel */
    if (family == AF_UNIX || is_network_open) return true;
    if ((type & TYPE_BITS) == SOCK_DGRAM) return !protocol || protocol == IPPROTO_UDP;
    return (type & TYPE_BITS) == SOCK_STREAM && (!protocol || protocol == IPPROTO_TCP);
}

long handle_socket(const struct request *request, struct place *place, struct place *other) {
    (void)place, (void)other;
    int family = request->rest[0], type = request->rest[1], protocol = request->rest[2];
    if (!is_allowed(family, type, protocol)) return -EPROTONOSUPPORT;
    struct own_socket *own = free_entry();
    long result = make_socket(own, family, family == AF_UNIX ? as_connected_type(type) : type, protocol);
    if (!result && (result = put_descriptor(request, own->fd, type, -1)) < 0) let_go(own);
    return result;
}

long handle_socket_pair(const struct request *request, struct place *place, struct place *other) {
    (void)place, (void)other;
    int type = request->rest[1], ends[2], given[2];
    if ((int)request->rest[0] != AF_UNIX) return -EOPNOTSUPP;
    if (type == as_connected_type(type)) return CONTINUE;
    if (socketpair(AF_UNIX, as_connected_type(type), request->rest[2], ends)) return -errno;
    for (int i = 0; i < 2; i++) given[i] = put_descriptor(request, ends[i], type, -1), close(ends[i]);
    return given[0] < 0 || given[1] < 0 ? -EMFILE : write_memory(request, request->rest[3], given, sizeof given);
}
