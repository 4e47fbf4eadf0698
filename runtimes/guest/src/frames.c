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

/* After a write has failed. A host that is stopped does not read, and timeouts must still hold. */
static void await_room(void) {
    struct pollfd host = {.fd = 1, .events = POLLOUT};
    if (errno != EAGAIN && errno != EINTR) _exit(0);
    int64_t give_up_at = heartbeat_ms ? now_ms() + heartbeat_ms : NEVER;
    for (;;) {
        int64_t wake_at = run_timers(false);
        if (poll(&host, 1, wait_ms_until(wake_at < give_up_at ? wake_at : give_up_at))) return;
        if (now_ms() >= give_up_at) _exit(0);
    }
}

static void send_both(const void *head, size_t head_size, const void *body, size_t size) {
    struct iovec parts[2] = {{(void *)head, head_size}, {(void *)body, size}};
    while (parts[0].iov_len + parts[1].iov_len) {
        ssize_t written = writev(1, parts, 2);
        if (written < 0) await_room();
        for (int i = 0; i < 2 && written > 0; i++) {
            size_t taken = (size_t)written < parts[i].iov_len ? (size_t)written : parts[i].iov_len;
            parts[i].iov_base = (char *)parts[i].iov_base + taken;
            parts[i].iov_len -= taken;
            written -= taken;
        }
    }
}

void send_frame(enum event kind, uint16_t detail, uint32_t channel, const void *body, size_t size) {
    send_both(&(struct header){(uint32_t)size, kind, detail, channel}, sizeof(struct header), body, size);
}

/* A command can empty its own pipe at any moment, so the pages are first moved to one of ours. */
static int own_pipe[2] = {-1, -1};
static bool cannot_splice;
static char chunk[MAX_OUTPUT];

static ssize_t take_pages(int fd, size_t most) {
    if (*own_pipe < 0) {
        if (pipe2(own_pipe, O_CLOEXEC)) return -1;
        fcntl(*own_pipe, F_SETPIPE_SZ, MAX_OUTPUT);
    }
    return splice(fd, NULL, own_pipe[1], NULL, most, SPLICE_F_NONBLOCK);
}

static void send_pages(size_t left) {
    while (left) {
        ssize_t sent = cannot_splice ? read(*own_pipe, chunk, left)
                                     : splice(*own_pipe, NULL, 1, NULL, left, 0);
        if (sent > 0 && cannot_splice) send_both(NULL, 0, chunk, sent);
        if (sent > 0) left -= sent;
        else if (errno == EAGAIN || cannot_splice) await_room();
        else cannot_splice = true;
    }
}

/* Sends what a descriptor holds, and answers as `read` does. Bulk output is not copied. */
ssize_t send_output(const struct port *port, size_t most) {
    if (most > MAX_OUTPUT) most = MAX_OUTPUT;
    ssize_t length = port->is_enlarged && !cannot_splice ? take_pages(port->fd, most) : -1;
    bool is_taken = length > 0;
    if (!is_taken && (length = read(port->fd, chunk, most)) <= 0) return length;
    struct header header = {length, OUTPUT, port->stream, port->job->channel};
    send_both(&header, sizeof header, chunk, is_taken ? 0 : length);
    if (is_taken) send_pages(length);
    return length;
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
