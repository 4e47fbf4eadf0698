/* Starting a command: PID 1 forks a subreaper, which starts the command and outlives its tree. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

#define SPARE_PROCESSES 4 /* kept from commands, so that one more can always be started */

/* The child's ends. A persistent shell gets the last four, numbered from its `shell_fd`. */
enum { IN, OUT, ERR, SHELL_CONTROL, SHELL_STATUS, SHELL_SCRIPT, SHELL_TERMINAL, CHILD_FDS };

static struct rlimit open_files, process_limit;
static rlim_t next_tag;
static int oom_score = -1;
static char own_oom_score[16];

void prepare_spawning(void) {
    umask(022);
    getrlimit(RLIMIT_NOFILE, &open_files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){open_files.rlim_max, open_files.rlim_max});
    /* Opened now, because it cannot be once the guest is not dumpable. */
    if (read_file(own_oom_score, sizeof own_oom_score, "/proc/self/oom_score_adj") > 0)
        oom_score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    /* The kernel ignores RLIMIT_RSS, yet it survives fork, exec, setsid and `env -i`. So a huge,
     * unique value marks whose an orphan is. */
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

void limit_commands(uint32_t limit) {
    if (limit > 4 * SPARE_PROCESSES) limit -= SPARE_PROCESSES;
    process_limit = (struct rlimit){limit, limit};
}

/* What a shell starts from now on carries a new tag, apart from its older background jobs. */
void begin_step(struct job *job) {
    if (job->script < 0 || ftruncate(job->script, 0)) return;
    lseek(job->script, 0, SEEK_SET);
    job->step_tag = --next_tag;
    prlimit(job->record->first_pid, RLIMIT_RSS, &(struct rlimit){job->step_tag, job->tag}, NULL);
}

static void close_from(int first, int last) {
    if (first > last || !syscall(436 /* close_range */, first, last, 0)) return;
    char status[4096];
    const char *size = NULL;
    if (read_file(status, sizeof status, "/proc/self/status") > 0) size = strstr(status, "FDSize:");
    int table_size = size ? atoi(size + 7) : (int)open_files.rlim_max;
    for (int fd = first; fd <= last && fd < table_size; fd++) close(fd);
}

static void keep_only(int *fds, int shell_fd) {
    int count = shell_fd ? CHILD_FDS : SHELL_CONTROL, above = shell_fd + 4;
    for (int i = 0; shell_fd && i < count; i++) fds[i] = fcntl(fds[i], F_DUPFD, above);
    for (int i = 0; i < count; i++)
        if (dup2(fds[i], i <= ERR ? i : shell_fd + i - SHELL_CONTROL) < 0) _exit(126);
    if (shell_fd) close_from(3, shell_fd - 1);
    close_from(shell_fd ? above : 3, INT32_MAX);
}

static _Noreturn void fail(const char *what, const char *why, int code) {
    char message[1024];
    int length = snprintf(message, sizeof message, "fumehood: %.900s: %s\n", what, why);
    _exit(write(2, message, length) < 0 ? 126 : code);
}

static _Noreturn void become_command(struct job *job, const char *folder, char **argv) {
    setsid();
    if (job->terminal >= 0) ioctl(1, TIOCSCTTY, 0);
    setrlimit(RLIMIT_NOFILE, &open_files);
    if (process_limit.rlim_max) setrlimit(RLIMIT_NPROC, &process_limit);
    job->record->first_pid = getpid();
    if (chdir(folder)) fail(folder, strerror(errno), 126);
    uint64_t none = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, NULL, sizeof none);
    execvp(argv[0], argv);
    if (errno == ENOENT) fail(argv[0], "command not found", 127);
    fail(argv[0], strerror(errno), 126);
}

static __attribute__((noinline)) pid_t start_command(struct job *job, char **strings) {
    pid_t pid = vfork();
    if (pid == 0) become_command(job, strings[0], strings + 1);
    return pid;
}

/* No exec follows, so the records that all jobs share are given up by hand. */
static pid_t start_file_operation(struct job *job, char **strings) {
    pid_t pid = fork();
    if (pid) return pid;
    setsid();
    job->record->first_pid = getpid();
    munmap(job->record - job->channel, MAX_CHANNELS * sizeof *job->record);
    run_file_operation(strings[0], strings + 1);
}

static _Noreturn void tend(struct record *record, pid_t first) {
    for (bool announce = false;;) {
        /* Look before reaping: if we are killed in between, the status is not lost. */
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOWAIT | __WALL | (announce ? WNOHANG : 0))) {
            if (errno == EINTR) continue;
            record->emptied = true; /* said now, as our own exit takes a while */
            kill(1, SIGCHLD);
            _exit(0);
        }
        if (!child.si_pid) { /* the command is over but has left children, so we stay */
            kill(1, SIGCHLD);
            announce = false;
            continue;
        }
        if (child.si_pid == first) {
            record->wait_status = child.si_status << (child.si_code == CLD_EXITED ? 8 : 0);
            record->exited = announce = true;
            first = 0;
        }
        struct rusage used;
        if (wait4(child.si_pid, NULL, __WALL, &used) > 0) add_usage(record, &used);
    }
}

static _Noreturn void become_reaper(struct job *job, const struct spawn *request, char **strings,
                                    int *fds) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    setrlimit(RLIMIT_RSS, &(struct rlimit){job->tag, job->tag});
    keep_only(fds, request->shell_fd);
    environ = strings + 1 + request->argc + 1;
    bool on_files = request->flags & FILE_OPERATION;
    pid_t first = (on_files ? start_file_operation : start_command)(job, strings);
    if (first < 0) {
        job->record->start_errno = errno;
        _exit(0);
    }
    close_from(0, request->shell_fd + 3);
    tend(job->record, first);
}

static bool open_pipe(struct job *job, enum stream stream, bool inward, int *child_end) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) return false;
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
    struct winsize size = {.ws_row = request->rows, .ws_col = request->columns};
    ioctl(job->terminal, TIOCSWINSZ, &size);
    expect_utf8(job->terminal);
    if ((master = dup(master)) < 0) return false;
    open_inlet(job, STDIN, master);
    if ((fds[OUT] = dup(job->terminal)) < 0 || (fds[ERR] = dup(job->terminal)) < 0) return false;
    if (!request->shell_fd) return (fds[IN] = dup(job->terminal)) >= 0;
    return open_pipe(job, CONTROL, true, &fds[SHELL_CONTROL]) &&
           open_pipe(job, CONTROL, false, &fds[SHELL_STATUS]) &&
           (job->script = memfd_create("command", MFD_CLOEXEC)) >= 0 &&
           (fds[SHELL_SCRIPT] = dup(job->script)) >= 0 &&
           (fds[SHELL_TERMINAL] = dup(job->terminal)) >= 0 &&
           (fds[IN] = dup(fds[SHELL_CONTROL])) >= 0;
}

static bool open_descriptors(struct job *job, const struct spawn *request, int *fds) {
    if (request->flags & WITH_TERMINAL) return open_terminal(job, request, fds);
    if (!open_pipe(job, STDOUT, false, &fds[OUT]) || !open_pipe(job, STDERR, false, &fds[ERR]))
        return false;
    if (request->flags & WITH_STDIN) return open_pipe(job, STDIN, true, &fds[IN]);
    return (fds[IN] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;
}

/* Gives the folder, the arguments, NULL, the variables, NULL. */
static char **split_strings(const struct spawn *request, char *text, size_t size) {
    size_t count = 1 + (size_t)request->argc + request->envc;
    char **strings = request->argc && count <= size ? calloc(count + 2, sizeof *strings) : NULL;
    for (size_t i = 0; strings && i < count; i++) {
        char *end = memchr(text, '\0', size);
        if (!end) {
            free(strings);
            return NULL;
        }
        strings[i + (i > request->argc)] = text;
        size -= end + 1 - text;
        text = end + 1;
    }
    return strings;
}

static void rank_for_oom_killer(const char *score) {
    if (oom_score >= 0 && pwrite(oom_score, score, strlen(score), 0) < 0) oom_score = -1;
}

void spawn_job(uint32_t channel, const struct spawn *request, char *text, size_t size) {
    struct job *job = new_job(channel);
    job->tag = job->step_tag = --next_tag;
    int fds[CHILD_FDS];
    memset(fds, -1, sizeof fds);
    errno = EINVAL;
    char **strings = split_strings(request, text, size);
    pid_t reaper = -1;
    if (strings && open_descriptors(job, request, fds)) {
        rank_for_oom_killer("1000"); /* inherited, so commands are chosen before the guest */
        reaper = fork();
        if (reaper == 0) become_reaper(job, request, strings, fds);
    }
    if (reaper < 0) job->record->start_errno = errno;
    else job->reaper = reaper;
    rank_for_oom_killer(own_oom_score);
    for (int i = 0; i < CHILD_FDS; i++)
        if (fds[i] >= 0) close(fds[i]);
    free(strings);
    forget_scan();
    settle(job);
}
