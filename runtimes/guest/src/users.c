/* Running jobs as other users, and looking after them. Where the kernel asks for a process's own
 * ids, the guest takes them briefly. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest.h"

enum { CAPABILITY_VERSION_3 = 0x20080522, SET_CAPABILITIES = 8, TRACE = 19, ADMINISTER = 21 };

struct capabilities {
    uint32_t header[2];
    struct { uint32_t effective, permitted, inheritable; } sets[2];
};

static bool is_root;

static struct capabilities own_capabilities(void) {
    struct capabilities own = {.header = {CAPABILITY_VERSION_3, 0}};
    syscall(SYS_capget, own.header, own.sets);
    return own;
}

/* Puts CAP_SYS_PTRACE in or out of effect. False if the guest was not given it. */
bool use_tracing(bool is_used) {
    struct capabilities own = own_capabilities();
    if (!(own.sets[0].permitted >> TRACE & 1)) return false;
    own.sets[0].effective = (own.sets[0].effective & ~(1u << TRACE)) | (uint32_t)is_used << TRACE;
    own.sets[0].inheritable &= ~(1u << TRACE);
    if (syscall(SYS_capset, own.header, own.sets)) die("switching CAP_SYS_PTRACE");
    return true;
}

/* Without no_new_privs, only CAP_SYS_ADMIN can load a seccomp filter. The guest may have been
 * started with it for that, and gives it up for good before any command runs. */
void prepare_users(void) {
    is_root = geteuid() == 0;
    /* Out of the bounding set, so that no command gets it. */
    bool can_bound = own_capabilities().sets[0].effective >> SET_CAPABILITIES & 1;
    if (can_bound && use_tracing(false) && prctl(PR_CAPBSET_DROP, TRACE, 0, 0, 0))
        die("dropping CAP_SYS_PTRACE");
    struct capabilities own = own_capabilities();
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && !(own.sets[0].permitted >> ADMINISTER & 1)) return;
    if (prctl(PR_CAPBSET_READ, ADMINISTER, 0, 0, 0) != 1) return;
    own.sets[0].effective &= ~(1u << ADMINISTER);
    own.sets[0].permitted &= ~(1u << ADMINISTER);
    own.sets[0].inheritable &= ~(1u << ADMINISTER);
    if (prctl(PR_CAPBSET_DROP, ADMINISTER, 0, 0, 0) || syscall(SYS_capset, own.header, own.sets))
        die("dropping CAP_SYS_ADMIN");
}

/* UID GID FOLDER...: for an engine that can give a tmpfs only to the guest's own user. */
void give_folders(char **args) {
    for (char **folder = args + 2; *folder; folder++)
        if (lchown(*folder, atol(args[0]), atol(args[1]))) die(*folder);
}

/* Any user may open a job's pipe again, as by /dev/stderr. Only the job's processes can find it. */
bool open_shared_pipe(int *ends, const struct spawn *request) {
    if (pipe2(ends, O_CLOEXEC)) return false;
    if (!is_root || !fchmod(ends[0], 0666) || !(request->flags & AS_USER)) return true;
    /* gVisor cannot change a pipe, so this one must be made by the job's user. */
    close(ends[0]);
    close(ends[1]);
    syscall(SYS_setresuid, -1, request->uid, -1);
    bool is_open = !pipe2(ends, O_CLOEXEC);
    take_own_ids();
    use_tracing(false); /* root's id brought it back */
    return is_open;
}

/* The saved id stays root's, so that the user cannot trace this copy of the guest. An exec drops
 * it, and the capabilities with it. */
bool become_user(const struct spawn *request, const char *groups) {
    if (!(request->flags & AS_USER)) return true;
    bool keeps_rights = request->flags & KEEPS_RIGHTS;
    if (syscall(SYS_setgroups, request->group_count, groups) ||
        syscall(SYS_setresgid, request->gid, request->gid, request->gid) ||
        syscall(SYS_setresuid, keeps_rights ? 0 : request->uid, request->uid, 0))
        return false;
    prctl(PR_SET_DUMPABLE, 0);
    if (!keeps_rights) return true;
    struct capabilities own = own_capabilities();
    own.sets[0].effective = own.sets[0].permitted &= ~(1u << TRACE);
    return !syscall(SYS_capset, own.header, own.sets);
}

/* Takes a process's ids as the real and file system ones. False if that would change nothing. */
bool take_ids_of(pid_t pid) {
    char status[2048], *users, *groups;
    if (!is_root || read_file(status, sizeof status, "/proc/%d/status", pid) <= 0) return false;
    if (!(users = strstr(status, "\nUid:")) || !(groups = strstr(status, "\nGid:"))) return false;
    long uid = atol(users + 5), gid = atol(groups + 5);
    if (!uid && !gid) return false;
    syscall(SYS_setresgid, gid, -1, -1);
    syscall(SYS_setresuid, uid, -1, -1);
    syscall(SYS_setfsgid, gid);
    syscall(SYS_setfsuid, uid);
    return true;
}

void take_own_ids(void) {
    syscall(SYS_setfsuid, 0);
    if (syscall(SYS_setresuid, 0, 0, 0) || syscall(SYS_setresgid, 0, 0, 0)) die("taking root's ids");
    prctl(PR_SET_DUMPABLE, 0);
}

/* As prlimit on RLIMIT_RSS, which holds a job's tags, for a process of any user. */
bool exchange_tags(pid_t pid, const struct rlimit *new, struct rlimit *old) {
    if (!prlimit(pid, RLIMIT_RSS, new, old)) return true;
    if (errno != EPERM) return false;
    char limits[2048], *line; /* anyone may read these, but gVisor has no such file */
    if (old && read_file(limits, sizeof limits, "/proc/%d/limits", pid) > 0 &&
        (line = strstr(limits, "Max resident set"))) {
        old->rlim_cur = strtoull(line + strlen("Max resident set"), &line, 10);
        old->rlim_max = strtoull(line, NULL, 10);
        return true;
    }
    if (!take_ids_of(pid)) return false;
    bool is_done = !prlimit(pid, RLIMIT_RSS, new, old);
    take_own_ids();
    return is_done;
}
