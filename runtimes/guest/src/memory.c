/* Kills at the memory limit, and the evidence of which job each has hit.
 *
 * The kernel counts kills for the whole sandbox, and tells only a victim's parent how it died. So
 * when the count rises, each job is compared with its *baseline*, the last scan before the rise.
 * A job that has lost a process since then is a *suspect*, and is reported with the size of what
 * it lost. The host judges by those sizes, since the kernel kills the largest process. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest.h"

#define MAX_SCANS 4

static int events = -1;
static uint32_t reported;
static struct tally tallies[MAX_CHANNELS];

static bool read_count(uint32_t *count) {
    char text[512];
    ssize_t length = events < 0 ? -1 : pread(events, text, sizeof text - 1, 0);
    text[length < 0 ? 0 : length] = '\0';
    const char *line = strstr(text, "\noom_kill ");
    if (line) *count = strtoul(line + strlen("\noom_kill "), NULL, 10);
    return line;
}

static uint32_t count_kills(void) {
    uint32_t count = reported;
    read_count(&count);
    return count;
}

void open_memory_events(void) {
    events = open("/sys/fs/cgroup/memory.events", O_RDONLY | O_CLOEXEC);
    if (events < 0) events = open("/sys/fs/cgroup/memory/memory.oom_control", O_RDONLY | O_CLOEXEC);
    uint32_t count;
    if (read_count(&count)) {
        abilities |= COUNTS_MEMORY_KILLS;
    } else if (events >= 0) {
        close(events);
        events = -1;
    }
}

static void add_to_tally(struct tally *tally, const struct process *process) {
    const struct job *job = process->job;
    uint64_t ended_faults = process->reaped_faults + (process->is_dying ? process->faults : 0);
    tally->ended_faults += ended_faults;
    if (job->script >= 0 && process->pid != job->record->first_pid && !in_current_step(process)) {
        tally->older_ended_faults += ended_faults;
        tally->older_processes += !process->is_dying;
    }
    if (!process->is_dying && process->memory > tally->largest_memory) {
        tally->largest = process->pid;
        tally->largest_memory = process->memory;
    }
}

static void tally_jobs(void) {
    scan_processes();
    for (uint32_t i = 0; i < channel_count; i++)
        if (jobs[i])
            tallies[i] = (struct tally){.ended_faults = jobs[i]->record->page_faults,
                                        .reaped_peak = jobs[i]->record->peak_memory};
    for (size_t i = 0; i < process_count; i++) {
        const struct job *job = processes[i].job;
        /* An empty tree has only its subreaper, whose figures are of earlier jobs too. */
        if (job && !job->record->emptied) add_to_tally(&tallies[job->channel], &processes[i]);
    }
}

static void keep_as_baseline(void) {
    for (uint32_t i = 0; i < channel_count; i++)
        if (jobs[i]) jobs[i]->baseline = tallies[i];
}

static uint64_t growth(uint64_t before, uint64_t now) { return now > before ? now - before : 0; }

static uint64_t larger(uint64_t one, uint64_t other) { return one > other ? one : other; }

/* Adds what the last scan shows. */
static void gather_evidence(const struct job *job, struct suspect *suspect) {
    const struct tally *before = &job->baseline, *now = &tallies[job->channel];
    uint64_t page = sysconf(_SC_PAGESIZE), faults = growth(before->ended_faults, now->ended_faults);
    suspect->channel = job->channel;
    suspect->touched = larger(suspect->touched, faults * page);
    const struct process *largest = process_count ? find_process(before->largest) : NULL;
    if (!largest || largest->is_dying) suspect->seen = larger(suspect->seen, before->largest_memory);
    /* A reaped process brings the peak of all its descendants, which may have ended long ago. */
    if (now->reaped_peak > before->reaped_peak && before->ended_faults * page < now->reaped_peak / 4)
        suspect->seen = larger(suspect->seen, now->reaped_peak);
    suspect->in_older_step |= now->older_processes < before->older_processes ||
                              growth(before->older_ended_faults, now->older_ended_faults) > faults / 2;
}

static uint64_t size_of(const struct suspect *suspect) {
    return larger(suspect->seen, suspect->touched);
}

static int largest_first(const void *left, const void *right) {
    return (size_of(left) < size_of(right)) - (size_of(left) > size_of(right));
}

/* Called before an ending is sent, so that the host knows of a kill when it judges that ending. */
void report_memory_kills(void) {
    static struct suspect suspects[MAX_CHANNELS];
    uint32_t count = count_kills(), earlier = count;
    if (count == reported) return;
    memset(suspects, 0, channel_count * sizeof *suspects);
    /* At least twice, because a scan misses a process that is reaped while the scan goes on. */
    for (int scans = 0; scans < 2 || (count != earlier && scans < MAX_SCANS); scans++) {
        tally_jobs();
        for (uint32_t i = 0; i < channel_count; i++)
            if (jobs[i]) gather_evidence(jobs[i], &suspects[i]);
        earlier = count;
        count = count_kills();
    }
    keep_as_baseline();
    reported = count;

    struct {
        uint64_t count;
        struct suspect suspects[MAX_SUSPECTS];
    } report = {count, {{0}}};
    uint32_t found = 0;
    qsort(suspects, channel_count, sizeof *suspects, largest_first);
    for (; found < channel_count && found < MAX_SUSPECTS && size_of(&suspects[found]); found++)
        report.suspects[found] = suspects[found];
    send_frame(MEMORY_KILLS, 0, 0, &report, sizeof report.count + found * sizeof *suspects);
}

/* Scans every process. The count is read afterwards, so a baseline never hides a kill. */
void take_memory_baseline(void) {
    tally_jobs();
    if (count_kills() == reported) keep_as_baseline();
    else report_memory_kills();
}

/* A shell's new background jobs must be in the baseline, to be told apart from its next step. */
void note_step_start(struct job *job) {
    if (events < 0) return;
    char children[1024];
    pid_t shell = job->record->first_pid;
    ssize_t length = read_file(children, sizeof children, "/proc/%d/task/%d/children", shell, shell);
    uint64_t hash = 0;
    for (ssize_t i = 0; i < length; i++) hash = hash * 31 + children[i];
    if (hash != job->children_hash) take_memory_baseline();
    else report_memory_kills();
    job->children_hash = hash;
    sample_soon();
}
