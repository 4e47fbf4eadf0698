/* Reads requests and writes replies. Each is a Header, with descriptors, and then a body. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tool.h"

enum { KEPT_REPLY_BYTES = 1 << 22 }; /* fresh pages would slow each small listing down */

typedef struct {
    uint32_t code, flags; /* the code is an operation, or in a reply an errno */
    uint64_t length;
} Header;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(2 * sizeof(int))];
} Descriptors;

Buffer reply;
int reply_descriptor = -1;

static void send_reply(uint32_t error, const char *body, size_t length) {
    Header header = {error, 0, length};
    Descriptors control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&header, sizeof header}, .msg_iovlen = 1};
    if (reply_descriptor >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &reply_descriptor, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(sizeof(int));
    }
    if (sendmsg(STDOUT_FILENO, &message, 0) != sizeof header) _exit(1);
    for (ssize_t sent; length; body += sent, length -= sent)
        if ((sent = write(STDOUT_FILENO, body, length)) <= 0) _exit(1);
}

void fail(const char *subject) {
    send_reply(errno, subject, strlen(subject));
    _exit(1);
}

long must(long result, const char *subject) {
    if (result < 0) fail(subject);
    return result;
}

void append(Buffer *buffer, const void *bytes, size_t length) {
    if (buffer->length + length >= buffer->capacity) {
        errno = TOO_MANY;
        if (buffer->length + length > MAX_REPLY_BYTES) fail("");
        buffer->capacity = 2 * (buffer->length + length) + 256;
        if (!(buffer->bytes = realloc(buffer->bytes, buffer->capacity))) fail("");
    }
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
}

char *take_string(Request *request) {
    char *string = request->body;
    request->body += strlen(string) + 1;
    return string;
}

/* Once the caller is dead, the folder being written is garbage that somebody may be removing. */
void exit_if_abandoned(void) {
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLRDHUP}, 1, 0) > 0) _exit(1);
}

/* A file that cannot be opened is an answer, and no failure: the reply is then its errno. */
static void open_file(Request *request) {
    Cursor cursor = {.top = request->top, .folder = -1};
    reply_descriptor = open_at_cursor(&cursor, request->body, O_RDONLY);
    if (reply_descriptor < 0) append(&reply, &(int){errno}, sizeof(int));
    close_cursor(&cursor);
}

static Operation *const OPERATIONS[] = {
    list_tree, describe_paths, open_file, build_tree, remove_tree, measure_tree,
};

static bool serve_one(void) {
    Header header;
    Descriptors control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&header, sizeof header},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (recvmsg(STDIN_FILENO, &message, MSG_WAITALL) != sizeof header) return false;
    if (header.code >= sizeof OPERATIONS / sizeof *OPERATIONS) return false;
    int given[2] = {-1, -1};
    if (message.msg_controllen)
        memcpy(given, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
    char *body = calloc(header.length + 1, 1);
    if (!body) fail("");
    for (ssize_t at = 0, got; at < (ssize_t)header.length; at += got)
        if ((got = read(STDIN_FILENO, body + at, header.length - at)) <= 0) _exit(1);

    Request request = {header.flags, given[0], given[1], body, body + header.length};
    OPERATIONS[header.code](&request);
    close(given[0]);
    close(given[1]);
    send_reply(0, reply.bytes, reply.length);

    close(reply_descriptor);
    reply_descriptor = -1;
    free(body);
    reply.length = 0;
    if (reply.capacity > KEPT_REPLY_BYTES) {
        free(reply.bytes);
        reply = (Buffer){0};
    }
    return true;
}

int main(void) {
    umask(0);
    signal(SIGIO, SIG_IGN); /* sent if a file is opened during the moment that it is leased */
    while (serve_one()) continue;
    return 0;
}
