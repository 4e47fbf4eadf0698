/* Which of the host's processes are the sandbox's, and the calls that name a process. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "landlock.h"

/* Linux ignores RLIMIT_RSS, and nobody inside can raise it. So one call rules out most processes
 * of the host. The guest tags each command with a value below this. */
#define MARK (1ull << 62)
enum { WALKS = 3, IOPRIO_PROCESS = 1, IOPRIO_GROUP = 2 };

void mark_members(void) {
    struct rlimit limit;
    if (!getrlimit(RLIMIT_RSS, &limit) && limit.rlim_max > MARK) setrlimit(RLIMIT_RSS, &(struct rlimit){MARK, MARK});
}

static bool is_marked(pid_t pid) {
    struct rlimit limit;
    return pid > 0 && !prlimit(pid, RLIMIT_RSS, NULL, &limit) && limit.rlim_max <= MARK;
}

char *read_of_process(pid_t pid, const char *name) {
    static char text[512];
    snprintf(text, sizeof text, "/proc/%d/%s", pid, name);
    int file = open(text, O_RDONLY);
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size < 0 ? 0 : size] = '\0';
    return text;
}

bool read_member(pid_t pid, struct member *member) {
    char *fields = strrchr(read_of_process(pid, "stat"), ')'); /* the name may hold anything */
    member->pid = pid;
    return fields && sscanf(fields, ") %*c %d %d %*d %d", &member->parent, &member->group, &member->terminal) == 3;
}

pid_t process_of(pid_t thread) {
    char *field = strstr(read_of_process(thread, "status"), "\nTgid:");
    return field ? atoi(field + 6) : thread;
}

/* The guest is a subreaper, so every command descends from it. */
bool is_inside(pid_t pid) {
    for (int walks = 0; walks < WALKS && is_marked(pid); walks++) { /* a parent may end meanwhile */
        struct member member = {.parent = pid};
        while (member.parent != guest_pid && member.parent > 1 && read_member(member.parent, &member)) continue;
        if (member.parent == guest_pid || member.parent <= 1) return member.parent == guest_pid;
    }
    return false;
}

/* Visits every process of the sandbox, and perhaps a few others. */
void each_marked(void (*visit)(pid_t, void *), void *context) {
    DIR *proc = opendir("/proc");
    for (struct dirent *entry; proc && (entry = readdir(proc));)
        if (is_marked(atoi(entry->d_name))) visit(atoi(entry->d_name), context);
    if (proc) closedir(proc);
}

struct search { pid_t group, spared; int signal; bool is_found; };

static void find_group(pid_t pid, void *context) {
    struct search *search = context;
    search->is_found = search->is_found || (getpgid(pid) == search->group && is_inside(pid));
}

/* A group lies in one session, and the guest starts a session for each command. */
static long check_group(pid_t group) {
    struct search search = {.group = group, .is_found = !group || is_inside(group)};
    if (!search.is_found) each_marked(find_group, &search);
    return group == guest_pid ? -EPERM : search.is_found ? CONTINUE : -ESRCH;
}

static long check_process(const struct request *request, pid_t pid) {
    if (!pid || pid == request->thread) return CONTINUE;
    return pid == guest_pid ? -EPERM : is_inside(pid) ? CONTINUE : -ESRCH;
}

static void signal_member(pid_t pid, void *context) {
    struct search *search = context;
    if (pid != guest_pid && pid != search->spared && is_inside(pid)) search->is_found |= !kill(pid, search->signal);
}

/* The guest takes no signal but its subreapers', as PID 1 takes none. */
static long check_signal(const struct request *request, pid_t pid, int signal) {
    if (pid == guest_pid) return signal == SIGCHLD ? CONTINUE : 0;
    return pid > 0 ? check_process(request, pid) : -EINVAL;
}

static long check_kill(const struct request *request, pid_t pid, int signal) {
    if (pid > 0) return check_signal(request, pid, signal);
    if (pid != -1) return check_group(-(unsigned)pid);
    struct search search = {.spared = process_of(request->thread), .signal = signal};
    each_marked(signal_member, &search);
    return search.is_found ? 0 : -ESRCH;
}

/* Each id is in a register, so the caller cannot swap it once it has been judged. */
long handle_process_call(const struct request *request, struct place *place, struct place *other) {
    (void)place, (void)other;
    int first = request->rest[0], second = request->rest[1], third = request->rest[2];
    switch (request->call->number) {
    case SYS_kill: return check_kill(request, first, second);
    case SYS_tkill: case SYS_rt_sigqueueinfo: return check_signal(request, first, second);
    case SYS_tgkill: case SYS_rt_tgsigqueueinfo: return check_signal(request, second, third);
    case SYS_fcntl: return third < 0 ? check_group(-(unsigned)third) : check_process(request, third);
    case SYS_setpriority:
        return first == PRIO_PROCESS ? check_process(request, second) : first == PRIO_PGRP ? check_group(second) : -EPERM;
    case SYS_ioprio_set:
        return first == IOPRIO_PROCESS ? check_process(request, second) : first == IOPRIO_GROUP ? check_group(second) : -EPERM;
    /* These fail once the broker has ended, so that init can kill what is left group by group. */
    case SYS_setsid: case SYS_setpgid: return CONTINUE;
    default: return check_process(request, first);
    }
}
