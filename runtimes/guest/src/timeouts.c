/* Deadlines, which the guest keeps by itself so that they hold while the host is stopped. */
#include <signal.h>
#include <sys/ioctl.h>

#include "guest.h"

#define MAX_DEADLINE_MS (1ull << 50)
#define STEP_ATTEMPTS 3 /* after those, a shell that ignores interrupts is left to the host */

void set_deadline(struct job *job, int signal, const struct deadline *deadline) {
    bool is_set = deadline->after_ms && deadline->after_ms < MAX_DEADLINE_MS;
    /* One more, because the clock is rounded down. */
    job->timeout_at = is_set ? now_ms() + (int64_t)deadline->after_ms + 1 : NEVER;
    job->timeout_grace_ms = deadline->grace_ms;
    job->timeout_signal = signal;
}

/* As Ctrl-C, and then by force. The shell and the jobs of its earlier steps go on. */
static void interrupt_step(struct job *job) {
    int unsent = 0;
    ioctl(job->outlets[CONTROL - STDOUT].fd, FIONREAD, &unsent);
    if (unsent && !job->timeout_signals_sent) return; /* the step ended in time */
    if (!unsent) {
        job->overrun_ms = job->timeout_signals_sent * job->timeout_grace_ms;
        signal_job(job, SIGINT, FIRST_PROCESS);
    }
    signal_job(job, job->timeout_signals_sent ? SIGKILL : job->timeout_signal, CURRENT_STEP);
    if (++job->timeout_signals_sent < STEP_ATTEMPTS)
        job->timeout_at = now_ms() + job->timeout_grace_ms;
}

/* Sends no frame. What a command leaves running after it has ended is not bound by its deadline. */
void enforce_deadline(struct job *job) {
    job->timeout_at = NEVER;
    if (job->record->exited || job->stopping) return;
    if (job->script >= 0) {
        interrupt_step(job);
    } else {
        job->timeout_signals_sent = 1;
        stop_job(job, job->timeout_signal, job->timeout_grace_ms);
    }
}

/* Called before a shell's status is sent, which shows that its step is over. */
void end_step(struct job *job) {
    job->timeout_at = NEVER;
    if (!job->timeout_signals_sent) return;
    job->timeout_signals_sent = 0;
    signal_job(job, SIGKILL, CURRENT_STEP);
    send_frame(STEP_TIMED_OUT, 0, job->channel, &job->overrun_ms, sizeof job->overrun_ms);
}
