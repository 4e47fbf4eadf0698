/* Finding every process of the sandbox in /proc, and the job that it belongs to. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest.h"

#define FRESH_MS 20 /* one scan serves a burst of questions about many jobs */

enum { PF_EXITING = 0x4, PF_SIGNALED = 0x400 }; /* the kernel's flags of a process */

struct process *processes;
size_t process_count;
static size_t capacity;
static int64_t fresh_until;

static bool read_process(struct process *process, pid_t pid) {
    char stat[1024];
    if (read_file(stat, sizeof stat, "/proc/%d/stat", pid) <= 0) return false;
    char *name = strchr(stat, '('), *fields = strrchr(stat, ')'); /* the name may hold anything */
    if (!name || !fields || !fields[1] || !fields[2]) return false;
    *process = (struct process){.pid = pid, .state = fields[2]};
    snprintf(process->name, sizeof process->name, "%.*s", (int)(fields - name - 1), name + 1);
    long long field[32] = {0}; /* numbered as in proc(5) */
    fields += 3;
    for (int i = 4; i < 32; i++) field[i] = strtoull(fields, &fields, 10);
    process->parent = field[4];
    process->group = field[5];
    process->session = field[6];
    process->terminal = field[7];
    process->front_group = field[8];
    process->cpu_us = (field[14] + field[15] + field[16] + field[17]) * 1000000 / sysconf(_SC_CLK_TCK);
    process->faults = field[10] + field[12];
    process->reaped_faults = field[11] + field[13];
    process->is_dying = process->state == 'Z' || field[9] & (PF_EXITING | PF_SIGNALED) ||
                        field[31] & 1 << (SIGKILL - 1); /* its flags; its pending signals */
    process->memory = field[24] * sysconf(_SC_PAGESIZE);
    return true;
}

static int by_pid(const void *left, const void *right) {
    return ((const struct process *)left)->pid - ((const struct process *)right)->pid;
}

struct process *find_process(pid_t pid) {
    return bsearch(&(struct process){.pid = pid}, processes, process_count, sizeof *processes, by_pid);
}

static struct job *owner_of_orphan(const struct process *orphan) {
    struct rlimit tag = {0};
    exchange_tags(orphan->pid, NULL, &tag);
    struct job *by_session = NULL, *without_reaper = NULL;
    for (uint32_t i = 0; i < channel_count; i++) {
        struct job *job = jobs[i];
        if (!job) continue;
        if (job->tag == tag.rlim_max) return job;
        if (job->record->first_pid == orphan->session) by_session = job;
        if (job->needs_scan && (abilities & HAS_SUBREAPERS)) without_reaper = job;
    }
    /* An orphan with neither mark can only have come from a job that lost its subreaper. */
    return by_session ? by_session : without_reaper;
}

static void place(struct process *process) {
    struct process *top = process, *parent;
    for (size_t depth = 0; !top->placed && depth < process_count; depth++) {
        if (!(parent = find_process(top->parent))) break;
        top = parent;
    }
    struct job *job = top->placed ? top->job : owner_of_orphan(top);
    for (struct process *step = process; step && !step->placed; step = find_process(step->parent)) {
        step->job = job;
        step->placed = true;
    }
}

static void list_processes(void) {
    DIR *proc = opendir("/proc");
    if (!proc) die("/proc");
    process_count = 0;
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = atoi(entry->d_name);
        if (pid <= 0 || pid == guest_pid) continue;
        if (process_count == capacity) {
            capacity = capacity ? 2 * capacity : 64;
            if (!(processes = realloc(processes, capacity * sizeof *processes))) die("process list");
        }
        if (read_process(&processes[process_count], pid)) process_count++;
    }
    closedir(proc);
    if (process_count) qsort(processes, process_count, sizeof *processes, by_pid);
}

void scan_processes(void) {
    list_processes();
    for (uint32_t i = 0; i < channel_count; i++) {
        if (!jobs[i]) continue;
        jobs[i]->live = (struct usage){0};
        struct process *reaper = process_count ? find_process(jobs[i]->reaper) : NULL;
        if (!reaper) continue;
        reaper->job = jobs[i];
        reaper->placed = true;
    }
    for (size_t i = 0; i < process_count; i++) place(&processes[i]);
    for (size_t i = 0; i < process_count; i++) {
        struct process *process = &processes[i];
        struct job *job = process->job;
        if (!job) continue;
        if (process->pid == job->reaper) { /* ours, not the command's */
            process->job = NULL;
            continue;
        }
        job->live.processes++;
        job->live.cpu_us += process->cpu_us;
        job->live.memory += process->memory;
        if (job->live.memory > job->peak_memory) job->peak_memory = job->live.memory;
    }
    fresh_until = now_ms() + FRESH_MS;
}

void scan_if_stale(void) {
    if (now_ms() >= fresh_until) scan_processes();
}

void forget_scan(void) { fresh_until = 0; }

/* Whether a shell's member was started by its current command. The shell itself was not. */
bool in_current_step(const struct process *process) {
    if (process->pid == process->job->record->first_pid) return false;
    struct rlimit tag;
    if (!(abilities & HAS_TAGS) || !exchange_tags(process->pid, NULL, &tag)) return true;
    return tag.rlim_cur == process->job->step_tag;
}
