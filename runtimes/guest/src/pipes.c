/* Moving bytes between a job's descriptors and the stream, under each channel's flow control. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "guest.h"

#define DEFAULT_PIPE_SIZE (64 << 10)
#define GATHER_US 150
#define TERMINAL_BUFFER (128 << 10) /* more than the kernel holds for one terminal */

static bool saw_bulk_output;

/* Every frame wakes the host, so bulk output is cheaper in a few large ones. */
void pause_for_bulk_output(void) {
    if (saw_bulk_output) usleep(GATHER_US);
    saw_bulk_output = false;
}

static void watch_outlets(struct job *job) {
    for (int i = 0; i < 3; i++) watch(&job->outlets[i], job->credit > 0 ? EPOLLIN : 0);
}

static ssize_t forward(struct port *port, size_t most) {
    ssize_t length = send_output(port, most);
    if (length > 0) {
        if (length == DEFAULT_PIPE_SIZE && !port->is_enlarged)
            port->is_enlarged = fcntl(port->fd, F_SETPIPE_SZ, MAX_OUTPUT) > 0;
        port->job->credit -= length;
    } else if (length == 0 || errno != EAGAIN) {
        close_port(port);
    }
    return length;
}

/* Sends what has been written so far, credit or not, and no more: a flood cannot keep us here. */
static void drain(struct port *port) {
    int left = TERMINAL_BUFFER;
    bool is_terminal = port->stream == STDOUT && port->job->terminal >= 0;
    if (port->fd < 0 || (!is_terminal && ioctl(port->fd, FIONREAD, &left))) return;
    for (ssize_t length; left > 0 && (length = forward(port, left)) > 0;) left -= length;
}

void drain_output(struct job *job) {
    drain(&job->outlets[0]);
    drain(&job->outlets[1]);
    watch_outlets(job);
}

static void on_readable(struct port *port) {
    struct job *job = port->job;
    if (port->stream != CONTROL) {
        ssize_t length = job->credit > 0 ? forward(port, MAX_OUTPUT) : 0;
        if (port->is_enlarged && length >= PIPE_BUF && length < MAX_OUTPUT) saw_bulk_output = true;
    } else {
        /* Whatever a command printed must reach the host before its status does. Only status
         * that was written before the drain may be sent after it. */
        int written = 0;
        ioctl(port->fd, FIONREAD, &written);
        drain_output(job);
        report_memory_kills();
        report_space();
        end_step(job);
        forward(port, written ? written : 1);
    }
    watch_outlets(job);
}

void open_outlet(struct job *job, enum stream stream, int fd) {
    fcntl(fd, F_SETFL, O_NONBLOCK);
    struct port *port = &job->outlets[stream - STDOUT];
    *port = (struct port){.fd = fd, .stream = stream, .job = job, .on_ready = on_readable};
    watch(port, EPOLLIN);
}

void grant_credit(struct job *job, uint32_t bytes) {
    job->credit += bytes;
    watch_outlets(job);
}

static void on_writable(struct port *port) {
    struct inlet *inlet = (struct inlet *)port;
    ssize_t written = port->fd < 0 ? 0 : write(port->fd, inlet->queued, inlet->length);
    if (written < 0 && errno != EAGAIN) close_port(port);
    /* Input that nobody will ever read still counts as taken, so that its writer can go on. */
    uint32_t taken = port->fd < 0 ? inlet->length : written < 0 ? 0 : (size_t)written;
    if (taken) {
        memmove(inlet->queued, inlet->queued + taken, inlet->length -= taken);
        if (port->stream == STDIN) send_frame(INPUT_TAKEN, 0, port->job->channel, &taken, 4);
    }
    if (!inlet->length) {
        free(inlet->queued);
        inlet->queued = NULL;
        if (inlet->closing) close_port(port);
    }
    watch(port, inlet->length ? EPOLLOUT : 0);
}

void open_inlet(struct job *job, enum stream stream, int fd) {
    fcntl(fd, F_SETFL, O_NONBLOCK);
    struct inlet *inlet = stream == CONTROL ? &job->control : &job->input;
    inlet->port = (struct port){.fd = fd, .stream = stream, .job = job, .on_ready = on_writable};
}

void queue_input(struct inlet *inlet, const char *data, size_t size) {
    if (!size || !inlet->port.job) return;
    if (inlet->length + size > INPUT_WINDOW) {
        if (inlet->port.stream == CONTROL) return; /* a shell that has stopped listening */
        errno = EPROTO;
        die("input beyond the window");
    }
    if (size >= DEFAULT_PIPE_SIZE && !inlet->length)
        fcntl(inlet->port.fd, F_SETPIPE_SZ, MAX_OUTPUT);
    if (!(inlet->queued = realloc(inlet->queued, inlet->length + size))) die("input buffer");
    memcpy(inlet->queued + inlet->length, data, size);
    inlet->length += size;
    on_writable(&inlet->port);
}

void close_input(struct inlet *inlet) {
    inlet->closing = true;
    if (!inlet->length) close_port(&inlet->port);
}

void close_pipes(struct job *job) {
    for (int i = 0; i < 3; i++) close_port(&job->outlets[i]);
    close_port(&job->input.port);
    close_port(&job->control.port);
    free(job->input.queued);
    free(job->control.queued);
    if (job->terminal >= 0) close(job->terminal);
    if (job->script >= 0) close(job->script);
}
