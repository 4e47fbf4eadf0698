/* What the processes in front of a terminal are really doing. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <termios.h>
#include <unistd.h>

#include "guest.h"

#define MOST_DESCRIPTORS 1024 /* looked at in one select or poll */
#define MOST_RELAYS 8

void expect_utf8(int terminal) {
    struct termios modes;
    if (tcgetattr(terminal, &modes)) return;
    modes.c_iflag |= IUTF8;
    tcsetattr(terminal, TCSANOW, &modes);
}

pid_t foreground_group(const struct job *job) {
    return job->terminal < 0 ? -1 : tcgetpgrp(job->outlets[0].fd);
}

static bool is_terminal(pid_t thread, long fd, dev_t terminal) {
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%ld", thread, fd);
    if (stat(path, &file) || !S_ISCHR(file.st_mode)) return false;
    return file.st_rdev == terminal || file.st_rdev == makedev(5, 0); /* /dev/tty */
}

static size_t peek(pid_t thread, uint64_t address, void *buffer, size_t size) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", thread);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t length = pread(fd, buffer, size, address);
    close(fd);
    return length < 0 ? 0 : length;
}

static bool selects(pid_t thread, uint64_t count, uint64_t address, dev_t terminal) {
    unsigned char bits[MOST_DESCRIPTORS / 8];
    if (count > MOST_DESCRIPTORS) count = MOST_DESCRIPTORS;
    size_t known = 8 * peek(thread, address, bits, (count + 7) / 8);
    for (size_t fd = 0; fd < count && fd < known; fd++)
        if (bits[fd / 8] >> fd % 8 & 1 && is_terminal(thread, fd, terminal)) return true;
    return false;
}

static bool polls(pid_t thread, uint64_t address, uint64_t count, dev_t terminal) {
    struct pollfd entries[MOST_DESCRIPTORS];
    if (count > MOST_DESCRIPTORS) count = MOST_DESCRIPTORS;
    count = peek(thread, address, entries, count * sizeof *entries) / sizeof *entries;
    for (size_t i = 0; i < count; i++)
        if (entries[i].events & POLLIN && is_terminal(thread, entries[i].fd, terminal)) return true;
    return false;
}

static bool epolls(pid_t thread, int poller, dev_t terminal) {
    char info[16384];
    if (read_file(info, sizeof info, "/proc/%d/fdinfo/%d", thread, poller) <= 0) return false;
    for (char *line = info; (line = strstr(line, "tfd:")); line++) {
        int fd;
        unsigned events;
        if (sscanf(line, "tfd: %d events: %x", &fd, &events) == 2 && events & POLLIN &&
            is_terminal(thread, fd, terminal))
            return true;
    }
    return false;
}

static bool awaits_terminal(pid_t thread, long call, const unsigned long *argument, dev_t terminal) {
    switch (call) {
    case SYS_read: case SYS_readv: case SYS_splice:
        return is_terminal(thread, (int)argument[0], terminal);
#ifdef SYS_select
    case SYS_select:
#endif
    case SYS_pselect6:
        return selects(thread, (unsigned)argument[0], argument[1], terminal);
#ifdef SYS_poll
    case SYS_poll:
#endif
    case SYS_ppoll: case SYS_restart_syscall: /* a poll that was stopped and continued */
        return polls(thread, argument[0], argument[1], terminal);
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait: case 441: /* epoll_pwait2 */
        return epolls(thread, (int)argument[0], terminal);
    }
    return false;
}

static void inspect_threads(const struct process *process, dev_t terminal, struct terminal *found) {
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/task", process->pid);
    DIR *threads = opendir(text);
    for (struct dirent *entry; threads && (entry = readdir(threads));) {
        pid_t thread = atoi(entry->d_name);
        long call;
        unsigned long argument[2], stack;
        if (!thread) continue;
        if (read_file(text, sizeof text, "/proc/%d/syscall", thread) < 0) {
            if (process->state == 'S' && errno != ENOENT && errno != ESRCH) found->facts |= IS_GUESS;
        } else if (sscanf(text, "%ld %lx %lx %*x %*x %*x %*x %lx", &call, &argument[0],
                          &argument[1], &stack) == 4 &&
                   awaits_terminal(thread, call, argument, terminal)) {
            found->facts |= READER_BLOCKED;
            if (thread == process->job->record->first_pid) found->reader_stack = stack;
        }
    }
    if (threads) closedir(threads);
}

static bool descends_from(const struct process *process, const struct process *ancestor) {
    for (size_t depth = 0; process && process != ancestor && depth < process_count; depth++)
        process = find_process(process->parent);
    return process == ancestor;
}

/* sudo and su may run their command on a terminal of its own, and then always read ours to pass
 * the keys on. Gives a process on that terminal, if such a relay is in `group`. */
static const struct process *behind_relay(pid_t group) {
    const struct process *end = processes + process_count;
    for (const struct process *relay = processes; relay < end; relay++) {
        if (relay->group != group || (strcmp(relay->name, "sudo") && strcmp(relay->name, "su"))) continue;
        for (const struct process *inner = processes; inner < end; inner++)
            if (inner->terminal && inner->terminal != relay->terminal && descends_from(inner, relay))
                return inner;
    }
    return NULL;
}

/* `su -c` gives its command a new session, from which that still reads the terminal. */
static bool is_in_front(const struct process *process, pid_t group) {
    const struct process *above = process;
    for (size_t depth = 0; above && above->group != group && depth < process_count; depth++)
        above = above->terminal ? NULL : find_process(above->parent);
    return above && above->group == group && (above == process || !strcmp(above->name, "su"));
}

static uint64_t unread_input(int terminal) {
    return poll(&(struct pollfd){.fd = terminal, .events = POLLIN}, 1, 0) > 0 ? INPUT_UNREAD : 0;
}

static uint64_t facts_of(int terminal) {
    struct termios modes;
    if (tcgetattr(terminal, &modes)) return IS_GUESS;
    return (modes.c_lflag & ECHO ? ECHOES : 0) | (modes.c_lflag & ICANON ? READS_LINES : 0) |
           unread_input(terminal);
}

/* Moves `group` and `device` on to the terminal that the keys reach in the end. */
static void follow_relays(pid_t *group, dev_t *device, struct terminal *found) {
    const struct process *inner;
    for (int relays = 0; relays < MOST_RELAYS && (inner = behind_relay(*group)); relays++) {
        for (size_t i = 0; i < process_count; i++) /* a busy relay may hold keys or output */
            if (processes[i].group == *group && processes[i].state == 'R') found->facts |= INPUT_UNREAD;
        char path[32];
        snprintf(path, sizeof path, "/dev/pts/%u", minor(inner->terminal));
        int fd = open(path, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
        if (fd < 0) return;
        found->facts = (found->facts & ~(ECHOES | READS_LINES)) | facts_of(fd);
        close(fd);
        *group = inner->front_group, *device = inner->terminal;
    }
}

struct terminal probe_terminal(struct job *job) {
    struct stat device;
    await_first_process(job);
    if (job->terminal < 0 || fstat(job->terminal, &device)) return (struct terminal){.facts = IS_GUESS};
    /* First, because polling pushes input through; a reader would look blocked until then. */
    struct terminal found = {.facts = facts_of(job->terminal)};
    if (found.facts & IS_GUESS) return found;
    found.facts |= ALL_ASLEEP | SHELL_IN_FRONT | (job->input.length ? INPUT_UNREAD : 0);

    pid_t group = foreground_group(job), first = job->record->first_pid;
    if (group <= 0) found.facts |= IS_GUESS | NO_JOB_CONTROL;
    if (!(abilities & SEES_SYSCALLS)) found.facts |= IS_GUESS;
    scan_processes();
    if (group > 0) follow_relays(&group, &device.st_rdev, &found);
    for (size_t i = 0; i < process_count; i++) {
        const struct process *process = &processes[i];
        if (process->job != job || process->state == 'Z') continue;
        if (group > 0 ? !is_in_front(process, group) : process->pid != first && !in_current_step(process))
            continue;
        if (process->pid != first) found.facts &= ~SHELL_IN_FRONT;
        if (process->state != 'S' || !strcmp(process->name, "sleep")) found.facts &= ~ALL_ASLEEP;
        if (!(abilities & SEES_SYSCALLS) || process->state == 'T') continue;
        bool is_other_user = take_ids_of(process->pid);
        inspect_threads(process, device.st_rdev, &found);
        if (is_other_user) take_own_ids();
    }
    if (group > 0 && group != first) found.facts &= ~SHELL_IN_FRONT;
    return found;
}
