/* Frames in from descriptor 0 and out to descriptor 1. When either ends, so does the sandbox. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "guest.h"

#define USUAL_BUFFER (128u << 10)

int64_t heartbeat_ms, last_heard;
static char *buffer;
static size_t capacity, filled;

/* Waiting here is brief: credit bounds what is in flight, and a live host always reads. */
void send_frame(enum event kind, uint16_t detail, uint32_t channel, const void *body, size_t size) {
    struct header header = {(uint32_t)size, kind, detail, channel};
    struct iovec parts[2] = {{&header, sizeof header}, {(void *)body, size}};
    while (parts[0].iov_len + parts[1].iov_len) {
        ssize_t written = writev(1, parts, 2);
        if (written < 0) {
            struct pollfd host = {.fd = 1, .events = POLLOUT};
            if (errno != EAGAIN && errno != EINTR) _exit(0);
            if (poll(&host, 1, heartbeat_ms ? (int)heartbeat_ms : -1) == 0) _exit(0);
            continue;
        }
        for (int i = 0; i < 2 && written; i++) {
            size_t taken = (size_t)written < parts[i].iov_len ? (size_t)written : parts[i].iov_len;
            parts[i].iov_base = (char *)parts[i].iov_base + taken;
            parts[i].iov_len -= taken;
            written -= taken;
        }
    }
}

static void resize_buffer(size_t size) {
    if (size == capacity) return;
    buffer = realloc(buffer, capacity = size);
    if (!buffer) die("request buffer");
}

void read_requests(struct port *port) {
    if (!buffer) resize_buffer(USUAL_BUFFER);
    ssize_t length = read(port->fd, buffer + filled, capacity - filled);
    if (length < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (length <= 0) _exit(0);
    filled += length;
    last_heard = now_ms();

    size_t used = 0, needed = USUAL_BUFFER;
    struct header header;
    while (filled - used >= sizeof header) {
        memcpy(&header, buffer + used, sizeof header);
        if (header.length > MAX_REQUEST || header.channel >= MAX_CHANNELS) {
            errno = EPROTO;
            die("bad frame");
        }
        size_t size = sizeof header + header.length;
        if (filled - used < size) {
            if (size > needed) needed = size;
            break;
        }
        handle_request(&header, buffer + used + sizeof header);
        used += size;
    }
    memmove(buffer, buffer + used, filled -= used);
    resize_buffer(needed);
}
