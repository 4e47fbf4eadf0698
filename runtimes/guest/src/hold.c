/* Holding every command still while a volume is saved.
 *
 * No parent may see its child stop, or a shell would report "Stopped" and go on. So parents are
 * stopped before their children, and continued after them. PID 1 does both, so the hold ends
 * however the job that asked for it does. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest.h"

#define IN_ORDER_MS 1000 /* after this, a parent that is stuck in the kernel is not waited for */
#define GIVE_UP_MS 2000

static pid_t *held; /* in the order of stopping */
static size_t held_count;
static uint32_t holders;

static bool is_at_rest(char state) { return strchr("TtZX", state); }

static bool has_stopped(const struct process *process) {
    if (!is_at_rest(process->state)) return false;
    char path[32], stat[512], *fields;
    snprintf(path, sizeof path, "/proc/%d/task", process->pid);
    DIR *threads = opendir(path);
    bool all = true;
    for (struct dirent *thread; all && threads && (thread = readdir(threads));)
        if (atoi(thread->d_name) &&
            read_file(stat, sizeof stat, "%s/%s/stat", path, thread->d_name) > 0 &&
            (fields = strrchr(stat, ')')))
            all = is_at_rest(fields[2]);
    if (threads) closedir(threads);
    return all;
}

static bool should_stop(const struct process *process) {
    return process && process->job && !process->job->holds_others && !has_stopped(process);
}

static void stop_once(pid_t pid) {
    for (size_t i = 0; i < held_count; i++)
        if (held[i] == pid) return;
    if (!(held = realloc(held, (held_count + 1) * sizeof *held))) die("held processes");
    if (!kill(pid, SIGSTOP)) held[held_count++] = pid;
}

/* Called for each new job, before it has a process. */
void join_hold(struct job *job, bool holds_others) {
    job->holds_others = holds_others;
    job->record->must_wait = holders && !holds_others;
    if (!holds_others || holders++) return;
    for (uint32_t i = 0; i < channel_count; i++)
        if (jobs[i]) await_first_process(jobs[i]);
    /* Twice in a row, because a scan can miss a child that is forked while it runs. */
    for (int64_t began = now_ms(), quiet = 0; quiet < 2 && now_ms() < began + GIVE_UP_MS;) {
        scan_processes();
        quiet++;
        for (const struct process *each = processes; each < processes + process_count; each++) {
            if (!should_stop(each)) continue;
            quiet = 0;
            const struct process *parent = find_process(each->parent);
            if (!should_stop(parent) || now_ms() > began + IN_ORDER_MS) stop_once(each->pid);
        }
        if (!quiet) usleep(200);
    }
}

/* Called for each job that has ended. */
void leave_hold(const struct job *job) {
    if (!job->holds_others || --holders) return;
    while (held_count) kill(held[--held_count], SIGCONT);
    for (uint32_t i = 0; i < channel_count; i++)
        if (jobs[i]) jobs[i]->record->must_wait = false;
}
