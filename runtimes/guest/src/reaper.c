/* A subreaper: a child of PID 1 that starts a command and outlives its tree. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "descriptors.h"
#include "files.h"
#include "guest.h"

#define SPARE_PROCESSES 4 /* kept from commands, so that one more can always be started */
#define ORDERS 3          /* the descriptor on which more work may come */

static struct rlimit open_files, process_limit;

/* For the guest alone: commands get the usual limit back. */
void raise_descriptor_limit(void) {
    getrlimit(RLIMIT_NOFILE, &open_files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){open_files.rlim_max, open_files.rlim_max});
}

void limit_commands(uint32_t limit) {
    if (limit > 4 * SPARE_PROCESSES) limit -= SPARE_PROCESSES;
    process_limit = (struct rlimit){limit, limit};
}

void close_from(int first, int last) {
    if (first > last || !syscall(436 /* close_range */, first, last, 0)) return;
    char status[4096];
    const char *size = NULL;
    if (read_file(status, sizeof status, "/proc/self/status") > 0) size = strstr(status, "FDSize:");
    int table_size = size ? atoi(size + 7) : (int)open_files.rlim_max;
    for (int fd = first; fd <= last && fd < table_size; fd++) close(fd);
}

static void keep_only(int *fds, int shell_fd, int orders) {
    int count = shell_fd ? CHILD_FDS : SHELL_CONTROL, above = shell_fd + 4;
    for (int i = 0; shell_fd && i < count; i++) fds[i] = fcntl(fds[i], F_DUPFD, above);
    for (int i = 0; i < count; i++)
        if (dup2(fds[i], i <= ERR ? i : shell_fd + i - SHELL_CONTROL) < 0) _exit(126);
    if (shell_fd) close_from(3, shell_fd - 1);
    else if (orders < 0 || dup3(orders, ORDERS, O_CLOEXEC) < 0) close(ORDERS);
    close_from(above, INT32_MAX);
}

/* Gives the folder, the arguments, NULL, the variables, NULL. */
static char **split_strings(const struct spawn *request, char *text, size_t size) {
    size_t count = 1 + (size_t)request->argc + request->envc;
    size_t groups_size = (size_t)request->group_count * sizeof(gid_t);
    if (groups_size > size) return NULL;
    text += groups_size, size -= groups_size;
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

static _Noreturn void fail(const char *what, const char *why, int code) {
    char message[1024];
    int length = snprintf(message, sizeof message, "fumehood: %.900s: %s\n", what, why);
    _exit(write(2, message, length) < 0 ? 126 : code);
}

/* The folder is entered first, so that any user can start in one that only its owner can reach. */
static _Noreturn void become_command(const struct order *order, const char *groups, char **strings) {
    char *folder = strings[0], **argv = strings + 1;
    setsid();
    if (order->request.flags & WITH_TERMINAL) ioctl(1, TIOCSCTTY, 0);
    setrlimit(RLIMIT_NOFILE, &open_files);
    if (process_limit.rlim_max) setrlimit(RLIMIT_NPROC, &process_limit);
    order->record->first_pid = getpid();
    if (enter_folder(folder)) {
        const char *why = strerror(errno);
        char what[1024];
        snprintf(what, sizeof what, "cannot enter the working folder %s", folder);
        fail(what, why, 126);
    }
    if (!become_user(&order->request, groups)) fail("cannot change the user", strerror(errno), 126);
    if (!leave_guests_domain()) fail("cannot confine the command", strerror(errno), 126);
    uint64_t none = 0;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, NULL, sizeof none);
    execvp(argv[0], argv);
    if (errno == ENOENT) fail(argv[0], "command not found", 127);
    fail(argv[0], strerror(errno), 126);
}

static __attribute__((noinline)) pid_t start_command(const struct order *order, const char *groups,
                                                     char **strings) {
    pid_t pid = vfork();
    if (pid == 0) become_command(order, groups, strings);
    return pid;
}

/* No exec follows, so what is not the job's own is given up by hand. */
static pid_t start_file_operation(const struct order *order, const char *groups, char **strings) {
    pid_t pid = fork();
    if (pid) return pid;
    setsid();
    close(ORDERS);
    order->record->first_pid = getpid();
    munmap(order->record - order->channel, MAX_CHANNELS * sizeof *order->record);
    const char *folder = enter_folder(strings[0]) ? strings[0] : NULL;
    if (!become_user(&order->request, groups)) give_up("the user's ids");
    run_file_operation(folder, strings + 1);
}

static pid_t start(const struct order *order, char *text) {
    const struct spawn *request = &order->request;
    while (order->record->must_wait) usleep(2000);
    errno = EINVAL;
    char **strings = split_strings(request, text, order->text_size);
    pid_t first = -1;
    if (strings) {
        environ = strings + 1 + request->argc + 1;
        bool is_file_operation = request->flags & FILE_OPERATION;
        first = (is_file_operation ? start_file_operation : start_command)(order, text, strings);
    }
    if (first < 0) {
        order->record->start_errno = errno;
        _exit(0);
    }
    free(strings);
    close_from(0, request->shell_fd ? request->shell_fd + 3 : ERR);
    return first;
}

/* Returns once the tree is empty. */
static void reap_tree(struct record *record, pid_t first) {
    for (bool announce = false;;) {
        /* Look before reaping: if we are killed in between, the status is not lost. */
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOWAIT | __WALL | (announce ? WNOHANG : 0))) {
            if (errno == EINTR) continue;
            return;
        }
        if (!child.si_pid) { /* the command is over but has left children, so we stay */
            kill(guest_pid, SIGCHLD);
            announce = false;
            continue;
        }
        if (child.si_pid == first) {
            record->wait_status = child.si_status << (child.si_code == CLD_EXITED ? 8 : 0);
            record->exited_us = now_us();
            record->exited = announce = true;
            first = 0;
        }
        struct rusage used;
        if (wait4(child.si_pid, NULL, __WALL, &used) > 0) add_usage(record, &used);
    }
}

/* What a command can change in its parent, and the next command would inherit. */
struct inherited {
    struct rlimit limits[RLIM_NLIMITS];
    cpu_set_t cpus;
    int niceness, scheduler, io_priority;
};

static void read_inherited(struct inherited *state) {
    memset(state, 0, sizeof *state);
    for (int i = 0; i < RLIM_NLIMITS; i++) getrlimit(i, &state->limits[i]);
    sched_getaffinity(0, sizeof state->cpus, &state->cpus);
    state->niceness = getpriority(PRIO_PROCESS, 0);
    state->scheduler = syscall(SYS_sched_getscheduler, 0);
    state->io_priority = syscall(SYS_ioprio_get, 1 /* of one process */, 0);
}

_Noreturn void become_reaper(struct order *order, char *text, int *fds, int orders) {
    static char next_text[MAX_ORDER_TEXT];
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    keep_only(fds, order->request.shell_fd, orders);
    struct inherited before, after;
    read_inherited(&before);
    for (;; text = next_text) {
        before.limits[RLIMIT_RSS] = (struct rlimit){order->tag, order->tag};
        setrlimit(RLIMIT_RSS, &before.limits[RLIMIT_RSS]);
        reap_tree(order->record, start(order, text));
        read_inherited(&after);
        if (memcmp(&before, &after, sizeof before)) close(ORDERS); /* before PID 1 can send one */
        order->record->emptied = true;
        kill(guest_pid, SIGCHLD);
        /* The lowest numbers are free, so the next job's descriptors arrive as 0, 1 and 2. */
        struct iovec parts[2] = {{order, sizeof *order}, {next_text, sizeof next_text}};
        if (receive_descriptors(ORDERS, parts, 2, fds) != 3) _exit(0);
    }
}
