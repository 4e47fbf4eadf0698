/* Starting a job, in PID 1: its descriptors, its tag, and a subreaper to run it. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "descriptors.h"
#include "guest.h"

/* The subreaper that stays for the next command. */
static struct {
    pid_t pid;
    int socket;
} kept_reaper = {.socket = -1};
static rlim_t next_tag;
static int oom_score = -1;
static char own_oom_score[16];

void prepare_spawning(void) {
    umask(022);
    raise_descriptor_limit();
    /* Opened now, because it cannot be once the guest is not dumpable. */
    if (read_file(own_oom_score, sizeof own_oom_score, "/proc/self/oom_score_adj") > 0)
        oom_score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    /* The kernel ignores RLIMIT_RSS, yet it survives fork, exec, setsid and `env -i`. So a huge,
     * unique value shows which job an orphan belongs to. */
    struct rlimit rss;
    getrlimit(RLIMIT_RSS, &rss);
    next_tag = rss.rlim_max < (1ull << 62) ? rss.rlim_max : 1ull << 62;
    if (next_tag >= 1u << 30 && !setrlimit(RLIMIT_RSS, &rss)) abilities |= HAS_TAGS;
    int is_subreaper = 0; /* read back, because old gVisor says yes to PID 1 and to no other */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
    if (is_subreaper) abilities |= HAS_SUBREAPERS;
    if (!access("/proc/self/syscall", F_OK)) abilities |= SEES_SYSCALLS;
}

/* What a shell starts from now on carries a new tag, apart from its older background jobs. */
void begin_step(struct job *job) {
    if (job->script < 0 || ftruncate(job->script, 0)) return;
    lseek(job->script, 0, SEEK_SET);
    job->step_tag = --next_tag;
    note_step_start(job);
    exchange_tags(job->record->first_pid, &(struct rlimit){job->step_tag, job->tag}, NULL);
}

static bool open_pipe(struct job *job, const struct spawn *request, enum stream stream, bool inward,
                      int *child_end) {
    int ends[2];
    if (!open_shared_pipe(ends, request)) return false;
    *child_end = ends[!inward];
    (inward ? open_inlet : open_outlet)(job, stream, ends[inward]);
    return true;
}

static bool open_terminal(struct job *job, const struct spawn *request, int *fds) {
    int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0) return false;
    open_outlet(job, STDOUT, master);
    char name[64];
    if (unlockpt(master) || ptsname_r(master, name, sizeof name)) return false;
    if ((job->terminal = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) return false;
    bool is_for_other = request->flags & AS_USER && request->uid != geteuid();
    if (is_for_other && fchown(job->terminal, request->uid, -1)) return false;
    struct winsize size = {.ws_row = request->rows, .ws_col = request->columns};
    ioctl(job->terminal, TIOCSWINSZ, &size);
    expect_utf8(job->terminal);
    if ((master = dup(master)) < 0) return false;
    open_inlet(job, STDIN, master);
    if ((fds[OUT] = dup(job->terminal)) < 0 || (fds[ERR] = dup(job->terminal)) < 0) return false;
    if (!request->shell_fd) return (fds[IN] = dup(job->terminal)) >= 0;
    return open_pipe(job, request, CONTROL, true, &fds[SHELL_CONTROL]) &&
           open_pipe(job, request, CONTROL, false, &fds[SHELL_STATUS]) &&
           (job->script = memfd_create("command", MFD_CLOEXEC)) >= 0 &&
           (fds[SHELL_SCRIPT] = dup(job->script)) >= 0 &&
           (fds[SHELL_TERMINAL] = dup(job->terminal)) >= 0 &&
           (fds[IN] = dup(fds[SHELL_CONTROL])) >= 0;
}

static bool open_descriptors(struct job *job, const struct spawn *request, int *fds) {
    if (request->flags & WITH_TERMINAL) return open_terminal(job, request, fds);
    if (!open_pipe(job, request, STDOUT, false, &fds[OUT]) ||
        !open_pipe(job, request, STDERR, false, &fds[ERR]))
        return false;
    if (request->flags & WITH_STDIN) return open_pipe(job, request, STDIN, true, &fds[IN]);
    return (fds[IN] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;
}

static void rank_for_oom_killer(const char *score) {
    if (oom_score >= 0 && pwrite(oom_score, score, strlen(score), 0) < 0) oom_score = -1;
}

static void release_kept_reaper(void) {
    if (kept_reaper.socket >= 0) close(kept_reaper.socket);
    kept_reaper.socket = -1;
}

static bool send_to_kept_reaper(struct order *order, char *text, const int *fds) {
    struct iovec parts[2] = {{order, sizeof *order}, {text, order->text_size}};
    return kept_reaper.socket >= 0 && send_descriptors(kept_reaper.socket, parts, 2, fds, 3);
}

/* A fork costs as much as a small command, so a subreaper stays for the next one. It does so only
 * while jobs come one at a time: any other process could kill it, and lose us an order. */
static pid_t find_reaper(struct order *order, char *text, int *fds, bool is_alone) {
    bool may_stay = is_alone && (abilities & HAS_SUBREAPERS) && !order->request.shell_fd &&
                    order->text_size <= MAX_ORDER_TEXT;
    if (may_stay && send_to_kept_reaper(order, text, fds)) return kept_reaper.pid;
    release_kept_reaper();
    int ends[2] = {-1, -1};
    if (may_stay) socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    rank_for_oom_killer("1000"); /* inherited, so commands are chosen before the guest */
    pid_t pid = fork();
    if (pid == 0) become_reaper(order, text, fds, ends[1]);
    if (pid < 0) order->record->start_errno = errno;
    rank_for_oom_killer(own_oom_score);
    if (ends[1] >= 0) close(ends[1]);
    kept_reaper.socket = ends[0];
    return kept_reaper.pid = pid < 0 ? 0 : pid;
}

void spawn_job(uint32_t channel, const struct spawn *request, char *text, size_t size) {
    bool is_alone = !channel_count;
    struct job *job = new_job(channel);
    join_hold(job, request->flags & HOLDS_OTHERS);
    job->tag = job->step_tag = --next_tag;
    struct order order = {*request, channel, job->record, job->tag, size};
    int fds[CHILD_FDS];
    memset(fds, -1, sizeof fds);
    if (open_descriptors(job, request, fds)) job->reaper = find_reaper(&order, text, fds, is_alone);
    else job->record->start_errno = errno;
    for (int i = 0; i < CHILD_FDS; i++)
        if (fds[i] >= 0) close(fds[i]);
    forget_scan();
    settle(job);
}
