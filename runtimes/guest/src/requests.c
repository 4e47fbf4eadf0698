/* What each request from the host does. */
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "guest.h"

void take_fixed(void *fixed, size_t size, const struct header *header, const char *body) {
    if (header->length < size) {
        errno = EPROTO;
        die("short frame");
    }
    memcpy(fixed, body, size);
}

uint32_t number_in(const struct header *header, const char *body) {
    uint32_t number;
    take_fixed(&number, sizeof number, header, body);
    return number;
}

static bool find_program(char *found, const char *name, const char *path, const char *end) {
    while (path < end) {
        const char *colon = memchr(path, ':', end - path);
        if (!colon) colon = end;
        snprintf(found, PATH_MAX, "%.*s/%s", (int)(colon - path), path, name);
        if (*path == '/' && access(found, X_OK) == 0) return true;
        path = colon + 1;
    }
    *found = '\0';
    return false;
}

/* Narrows the affinity, which commands inherit, to `count` of the allowed CPUs. `first` is an
 * index into those, and wraps around. A failure is harmless, since the cgroup is the limit. */
static void keep_to_cpus(uint32_t first, uint32_t count) {
    cpu_set_t cpus;
    if (!count || sched_getaffinity(0, sizeof cpus, &cpus)) return;
    uint32_t allowed = CPU_COUNT(&cpus), index = 0;
    if (count >= allowed) return;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && (index++ + allowed - first % allowed) % allowed >= count)
            CPU_CLR(cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static void greet(const struct header *header, const char *body) {
    struct hello hello;
    take_fixed(&hello, sizeof hello, header, body);
    heartbeat_ms = hello.heartbeat_ms;
    limit_commands(hello.process_limit);
    keep_to_cpus(hello.first_cpu, hello.cpu_count);

    struct {
        struct ready ready;
        char shell[PATH_MAX];
    } reply = {.ready.abilities = abilities};
    memcpy(reply.ready.build_id, BUILD_ID, sizeof reply.ready.build_id);
    const char *path = body + sizeof hello, *end = body + header->length;
    if (!find_program(reply.shell, "bash", path, end)) find_program(reply.shell, "sh", path, end);
    send_frame(READY, 0, 0, &reply, sizeof reply.ready + strlen(reply.shell));
}

static void take_input(struct job *job, const struct header *header, const char *body) {
    if (header->detail != SCRIPT) {
        queue_input(header->detail == CONTROL ? &job->control : &job->input, body, header->length);
    } else if (write(job->script, body, header->length) != (ssize_t)header->length) {
        close(job->script); /* part of a command must never run; the shell is of no more use */
        job->script = -1;
        close_input(&job->control);
        stop_job(job, SIGKILL, 0);
    }
}

static void handle_job_request(struct job *job, const struct header *header, const char *body) {
    switch (header->kind) {
    case INPUT: take_input(job, header, body); break;
    case CLOSE_INPUT: close_input(&job->input); break;
    case CREDIT: grant_credit(job, number_in(header, body)); break;
    case SIGNAL: signal_job(job, header->detail, number_in(header, body)); break;
    case STOP: stop_job(job, header->detail, number_in(header, body)); break;
    case BEGIN_STEP:
        if (header->detail) tcflush(job->terminal, TCIFLUSH); /* an answer that nobody read */
        begin_step(job);
        break;
    case DEADLINE: {
        struct deadline deadline;
        take_fixed(&deadline, sizeof deadline, header, body);
        set_deadline(job, header->detail, &deadline);
        break;
    }
    case MEASURE: {
        struct usage usage = measure_job(job);
        send_frame(USAGE, 0, job->channel, &usage, sizeof usage);
        break;
    }
    case RESIZE: {
        uint32_t size = number_in(header, body);
        ioctl(job->terminal, TIOCSWINSZ, &(struct winsize){.ws_row = size, .ws_col = size >> 16});
        break;
    }
    case PROBE: {
        struct terminal facts = probe_terminal(job);
        drain_output(job); /* a question must arrive before the news that it is being asked */
        send_frame(TERMINAL, 0, job->channel, &facts, sizeof facts);
        break;
    }
    }
}

void handle_request(const struct header *header, char *body) {
    struct job *job = jobs[header->channel];
    if (header->kind == HELLO) {
        greet(header, body);
    } else if (header->kind == WATCH_SPACE) {
        struct space_watch request;
        take_fixed(&request, sizeof request, header, body);
        watch_space(&request, body + sizeof request, header->length - sizeof request);
    } else if (header->kind == SURVEY_WRITES) {
        report_writes();
    } else if (header->kind >= LISTEN) {
        handle_network_request(header, body);
    } else if (header->kind == SPAWN && !job) {
        struct spawn request;
        take_fixed(&request, sizeof request, header, body);
        spawn_job(header->channel, &request, body + sizeof request, header->length - sizeof request);
    } else if (job) { /* a request may cross with the news that its job is gone */
        handle_job_request(job, header, body);
    }
}
