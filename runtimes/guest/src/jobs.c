/* A job's life after its start: reaping, signalling, stopping and reporting. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

#define KILL_AGAIN_MS 20
#define KILL_AGAIN_STALLED_MS 500
#define FIRST_SAMPLE_MS 50
#define LAST_SAMPLE_MS 1000

struct job *jobs[MAX_CHANNELS];
uint32_t channel_count;
static struct record *records;
static int64_t sample_at = NEVER, sample_every, sample_cost;

void sample_soon(void) {
    sample_every = FIRST_SAMPLE_MS;
    int64_t first_sample = now_ms() + FIRST_SAMPLE_MS + 50 * sample_cost;
    if (first_sample < sample_at) sample_at = first_sample;
}

struct job *new_job(uint32_t channel) {
    if (channel_count) report_memory_kills(); /* so that it is no suspect for an earlier kill */
    if (!records)
        records = mmap(NULL, MAX_CHANNELS * sizeof *records, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct job *job = calloc(1, sizeof *job);
    if (!job || records == MAP_FAILED) die("new job");
    job->channel = channel;
    job->record = memset(&records[channel], 0, sizeof *records);
    job->needs_scan = !(abilities & HAS_SUBREAPERS);
    job->terminal = job->script = job->input.port.fd = job->control.port.fd = -1;
    for (int i = 0; i < 3; i++) job->outlets[i].fd = -1;
    job->credit = OUTPUT_WINDOW;
    job->started_us = now_us();
    job->kill_at = job->timeout_at = NEVER;
    if (channel >= channel_count) channel_count = channel + 1;
    sample_soon();
    return jobs[channel] = job;
}

void add_usage(struct record *record, const struct rusage *used) {
    record->cpu_us += (used->ru_utime.tv_sec + used->ru_stime.tv_sec) * 1000000ull +
                      used->ru_utime.tv_usec + used->ru_stime.tv_usec;
    record->page_faults += used->ru_minflt + used->ru_majflt;
    uint64_t peak = used->ru_maxrss * 1024ull;
    if (peak > record->peak_memory) record->peak_memory = peak;
}

static struct usage usage_of(const struct job *job) {
    struct usage usage = job->live;
    usage.cpu_us += job->record->cpu_us;
    usage.peak_memory = job->record->peak_memory;
    if (job->peak_memory > usage.peak_memory) usage.peak_memory = job->peak_memory;
    return usage;
}

/* Tells the host whatever has become true of the job, and frees it once its tree is empty. */
void settle(struct job *job) {
    struct record *record = job->record;
    if (record->emptied) job->reaper = 0;
    if (job->reaper && (job->reported || !record->exited || job->stopping)) return;
    if (job->reaper || job->needs_scan) scan_if_stale();
    else job->live = (struct usage){0};
    bool empty = !job->reaper && !job->live.processes;
    if (!empty && (job->reported || !record->exited || job->stopping)) return;
    if (!record->exited && record->first_pid && !kill(record->first_pid, 0)) return; /* a zombie */

    drain_output(job);
    if (job->reported) {
        report_memory_kills();
        report_space();
        send_frame(GONE, 0, job->channel, NULL, 0);
    } else {
        struct exited end = {
            .wait_status = record->exited ? record->wait_status : SIGKILL,
            .flags = (job->stopped_early ? WAS_STOPPED : 0) | (empty ? 0 : HAS_LEFTOVERS) |
                     (job->timeout_signals_sent && job->script < 0 ? TIMED_OUT : 0),
            .start_errno = record->start_errno,
            .duration_us = (record->exited ? record->exited_us : now_us()) - job->started_us,
            .usage = usage_of(job),
        };
        report_memory_kills();
        report_space();
        send_frame(EXITED, 0, job->channel, &end, sizeof end);
        job->reported = true;
    }
    if (!empty) return;
    close_pipes(job);
    leave_hold(job);
    jobs[job->channel] = NULL;
    while (channel_count && !jobs[channel_count - 1]) channel_count--;
    free(job);
    forget_scan();
}

static void note_child(pid_t pid, int status, const struct rusage *used) {
    note_copier(pid, status);
    for (uint32_t i = 0; i < channel_count; i++) {
        struct job *job = jobs[i];
        if (!job) continue;
        if (pid == job->reaper && WIFSTOPPED(status)) {
            kill(pid, SIGCONT);
        } else if (pid == job->reaper) {
            job->reaper = 0;
            if (status) job->needs_scan = true;
        } else if (pid == job->record->first_pid && !job->record->exited && !WIFSTOPPED(status)) {
            add_usage(job->record, used); /* its subreaper was killed, so it came to us */
            job->record->wait_status = status;
            job->record->exited_us = now_us();
            job->record->exited = true;
        }
    }
}

void reap_children(struct port *signals) {
    struct signalfd_siginfo ignored[8];
    if (read(signals->fd, ignored, sizeof ignored) < 0) return;
    int status;
    struct rusage used;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | WUNTRACED | __WALL, &used)) > 0;)
        note_child(pid, status, &used);
    forget_scan();
    for (uint32_t i = 0; i < channel_count; i++)
        if (jobs[i]) settle(jobs[i]);
}

/* A signal or a question straight after the spawn would otherwise find no process yet. */
void await_first_process(const struct job *job) {
    const struct record *record = job->record;
    for (int i = 0; i < 1000 && job->reaper && !record->first_pid && !record->start_errno; i++)
        usleep(100);
}

struct usage measure_job(const struct job *job) {
    await_first_process(job);
    if (!job->live.processes) forget_scan(); /* the last one may be from before it started */
    scan_if_stale();
    return usage_of(job);
}

static void signal_members(const struct job *job, int signal, enum target target) {
    for (size_t i = 0; i < process_count; i++) {
        const struct process *process = &processes[i];
        if (process->job != job || (target != WHOLE_TREE && !in_current_step(process))) continue;
        kill(process->pid, signal);
        /* A group is signalled atomically, which also catches what was forked since the scan. */
        bool leads_own_group = process->group == process->pid && target == WHOLE_TREE;
        if (signal == SIGKILL && leads_own_group) kill(-process->group, signal);
    }
}

void signal_job(struct job *job, int signal, enum target target) {
    job->record->must_wait = false;
    await_first_process(job);
    pid_t first = job->record->exited ? 0 : job->record->first_pid;
    pid_t group = target == FOREGROUND ? foreground_group(job) : 0;
    if (group > 1) {
        kill(-group, signal);
        return;
    }
    if (first && (target == FIRST_PROCESS || (target == FOREGROUND && signal == SIGINT)))
        kill(first, signal);
    if (target == FIRST_PROCESS) return;
    scan_processes();
    if (signal == SIGKILL && target == WHOLE_TREE) {
        /* Frozen first, so that a fork bomb cannot refill the places that are freed. */
        signal_members(job, SIGSTOP, target);
        scan_processes();
    }
    signal_members(job, signal, target);
    forget_scan();
}

void stop_job(struct job *job, int signal, uint32_t grace_ms) {
    if (!job->stopping) job->stopped_early = !job->record->exited;
    job->stopping = true;
    if (grace_ms) {
        signal_job(job, signal, WHOLE_TREE);
        signal_members(job, SIGCONT, WHOLE_TREE);
    }
    int64_t kill_at = now_ms() + grace_ms;
    if (kill_at < job->kill_at) job->kill_at = kill_at;
}

/* The kernel keeps a peak for each process but none for a tree, so running trees are sampled:
 * ever more rarely, and never for more than a fiftieth of the time. Where several trees run, the
 * samples also show which of them a memory kill has hit. */
static void sample_memory(int64_t now) {
    sample_at = NEVER;
    sample_cost = 0;
    if (!channel_count) return;
    take_memory_baseline();
    uint32_t count = 0;
    bool any_command = false, any_busy = false;
    for (uint32_t i = 0; i < channel_count; i++) {
        const struct job *job = jobs[i];
        if (!job) continue;
        count++;
        any_command |= !job->reported && job->terminal < 0;
        any_busy |= job->live.processes > (job->script >= 0); /* a shell by itself is idle */
    }
    if (!any_command && !(any_busy && count > 1)) return;
    sample_cost = now_ms() - now;
    if (sample_every < LAST_SAMPLE_MS) sample_every += sample_every / 2;
    sample_at = now + sample_every + 50 * sample_cost;
}

/* Gives the time of the next timer. Without `may_send`, the stream is in the middle of a frame,
 * so processes are only signalled. */
int64_t run_timers(bool may_send) {
    int64_t now = now_ms(), next = may_send ? sample_space() : NEVER;
    if (may_send && sample_at <= now) sample_memory(now);
    for (uint32_t i = 0; i < channel_count; i++) {
        struct job *job = jobs[i];
        if (!job || (!may_send && job->record->emptied)) continue;
        if (job->timeout_at <= now) enforce_deadline(job);
        if (job->kill_at <= now) {
            signal_job(job, SIGKILL, WHOLE_TREE);
            job->kill_at = now_ms() + (may_send ? KILL_AGAIN_MS : KILL_AGAIN_STALLED_MS);
            if (may_send) settle(job);
        }
        if (jobs[i] && job->kill_at < next) next = job->kill_at;
        if (jobs[i] && job->timeout_at < next) next = job->timeout_at;
    }
    return may_send && sample_at < next ? sample_at : next;
}
