#include "descriptors.h"

#include <string.h>
#include <sys/socket.h>

static _Alignas(struct cmsghdr) char rights[CMSG_SPACE(MAX_PASSED * sizeof(int))];

static struct msghdr new_message(struct iovec *parts, int part_count) {
    return (struct msghdr){.msg_iov = parts, .msg_iovlen = part_count,
                           .msg_control = rights, .msg_controllen = sizeof rights};
}

bool send_descriptors(int peer, struct iovec *parts, int part_count, const int *fds, int count) {
    struct msghdr message = new_message(parts, part_count);
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(count * sizeof *fds);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), fds, count * sizeof *fds);
    message.msg_controllen = count ? CMSG_SPACE(count * sizeof *fds) : 0;
    return sendmsg(peer, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

int receive_descriptors(int peer, struct iovec *parts, int part_count, int *fds) {
    struct msghdr message = new_message(parts, part_count);
    if (recvmsg(peer, &message, 0) <= 0) return -1;
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header) return 0;
    size_t size = header->cmsg_len - CMSG_LEN(0);
    if (size > MAX_PASSED * sizeof *fds) size = MAX_PASSED * sizeof *fds; /* padding has room */
    memcpy(fds, CMSG_DATA(header), size);
    return size / sizeof *fds;
}
