/* The seccomp filter that puts the guest and its commands under the broker, and refuses the calls
 * that would reach the host with no namespace in the way. The sandbox's allowlist holds as well. */
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "landlock.h"

enum { LOAD = 0x20, AND = 0x54, IF_EQUAL = 0x15, IF_ANY_BIT = 0x45, RETURN = 0x06 };
enum { ALLOW = 0x7fff0000, NOTIFY = 0x7fc00000, REFUSE = 0x50000, ARGUMENTS_AT = 16 };
enum { FILTER_MODE = 1, NEW_LISTENER = 1 << 3, WAIT_KILLABLE = 1 << 5, PIDFD_SEND_SIGNAL = 424, PIDFD_OPEN = 434 };
enum { IOCTL_TYPE = 0xff00, TERMINALS = 0x5400, SOCKETS = 0x8900, SET_OWNER = 0x8901, SET_GROUP = 0x8902 };
enum { GET_FLAGS = 0x80086601, MAP_EXTENTS = 0xc020660b, CLONE = 0x40049409, CLONE_RANGE = 0x4020940d };

/* The broker is told of these beside those of calls.h. */
static const struct call MORE_CALLS[] = {
    {SYS_newfstatat, DO_STAT, 0, 1, 2, 3},
    {SYS_fstat, DO_STAT, 0, NONE, 1, NONE},
    {SYS_statx, DO_STAT, 0, 1, 3, 2},
    {SYS_statfs, DO_STATFS, NONE, 0, 1, NONE},
    {SYS_readlinkat, DO_READLINK, 0, 1, 2, NEVER_FOLLOWS},
    {SYS_getxattr, DO_GETXATTR, NONE, 0, 1, NONE},
    {SYS_lgetxattr, DO_GETXATTR, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_listxattr, DO_LISTXATTR, NONE, 0, 1, NONE},
    {SYS_llistxattr, DO_LISTXATTR, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_getcwd, DO_GETCWD, NONE, NONE, 0, NONE},
    {SYS_chdir, DO_CHDIR, NONE, 0, 1, NONE},
    {SYS_inotify_add_watch, DO_WATCH, NONE, 1, 2, NONE},
    {SYS_socket, DO_SOCKET, NONE, NONE, 0, NONE},
    {SYS_socketpair, DO_SOCKETPAIR, NONE, NONE, 0, NONE},
    {SYS_listen, DO_LISTEN, 0, NONE, 1, NONE},
    {SYS_getsockname, DO_GETSOCKNAME, 0, NONE, 1, NONE},
#ifdef SYS_stat
    {SYS_stat, DO_STAT, NONE, 0, 1, NONE},
    {SYS_lstat, DO_STAT, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_readlink, DO_READLINK, NONE, 0, 1, NEVER_FOLLOWS},
#endif
#define OF_PROCESS(number) {number, DO_PROCESS, NONE, NONE, 0, NONE}
    OF_PROCESS(SYS_kill), OF_PROCESS(SYS_tkill), OF_PROCESS(SYS_tgkill), OF_PROCESS(PIDFD_OPEN),
    OF_PROCESS(SYS_rt_sigqueueinfo), OF_PROCESS(SYS_rt_tgsigqueueinfo), OF_PROCESS(SYS_fcntl),
    OF_PROCESS(SYS_prlimit64), OF_PROCESS(SYS_setpriority), OF_PROCESS(SYS_ioprio_set),
    OF_PROCESS(SYS_sched_setaffinity), OF_PROCESS(SYS_sched_setattr), OF_PROCESS(SYS_sched_setparam),
    OF_PROCESS(SYS_sched_setscheduler), OF_PROCESS(SYS_setsid), OF_PROCESS(SYS_setpgid),
};
#define MORE_COUNT (sizeof MORE_CALLS / sizeof *MORE_CALLS)

/* What they name is the whole machine's, and programs do without them. */
static const short MISSING_CALLS[] = {
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget,
    SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_name_to_handle_at, PIDFD_SEND_SIGNAL,
#ifdef SYS_getdents
    SYS_getdents,
#endif
};

const struct call *find_any_call(int number) {
    for (const struct call *call = MORE_CALLS; call < MORE_CALLS + MORE_COUNT; call++)
        if (call->number == number) return call;
    return find_call(number);
}

static struct instruction { uint16_t code; uint8_t yes, no; uint32_t value; } code[512];
static unsigned short length, block_start;

static void add(uint16_t operation, uint32_t value, uint8_t yes, uint8_t no) {
    code[length++] = (struct instruction){operation, yes, no, value};
}

static void return_if(uint16_t test, uint32_t value, uint32_t action) {
    add(test, value, 0, 1);
    add(RETURN, action, 0, 0);
}

/* The rules between these two judge one argument of one call. */
static void begin_call(int number, int argument) {
    block_start = length;
    add(IF_EQUAL, number, 0, 0);
    add(LOAD, ARGUMENTS_AT + 8 * argument, 0, 0);
}

static void end_call(uint32_t otherwise) {
    add(RETURN, otherwise, 0, 0);
    code[block_start].no = length - block_start - 1;
}

static void judge_call(int number, int argument, uint16_t test, uint32_t value, uint32_t action, uint32_t otherwise) {
    begin_call(number, argument);
    return_if(test, value, action);
    end_call(otherwise);
}

static void judge_arguments(void) {
    /* No mount is read-only here, and a file's owner can change it by an ioctl on any descriptor. */
    begin_call(SYS_ioctl, 1);
    const uint32_t harmless[] = {GET_FLAGS, MAP_EXTENTS, CLONE, CLONE_RANGE};
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++) return_if(IF_EQUAL, harmless[i], ALLOW);
    return_if(IF_EQUAL, SET_OWNER, REFUSE | EPERM); /* these two choose who gets a signal */
    return_if(IF_EQUAL, SET_GROUP, REFUSE | EPERM);
    add(AND, IOCTL_TYPE, 0, 0);
    return_if(IF_EQUAL, TERMINALS, ALLOW);
    return_if(IF_EQUAL, SOCKETS, ALLOW);
    end_call(REFUSE | ENOTTY);

    begin_call(SYS_fcntl, 1);
    return_if(IF_EQUAL, F_SETOWN, NOTIFY);
    return_if(IF_EQUAL, F_SETOWN_EX, REFUSE | EINVAL);
    end_call(ALLOW);

    judge_call(SYS_prlimit64, 0, IF_EQUAL, 0, ALLOW, NOTIFY);
    /* The broker could not read the calls of a process that is not dumpable, so this only seems to work. */
    judge_call(SYS_prctl, 0, IF_EQUAL, PR_SET_DUMPABLE, REFUSE, ALLOW);
    /* Once the broker has ended, a new listener would be asked in its place. */
    judge_call(SYS_seccomp, 1, IF_ANY_BIT, NEW_LISTENER, REFUSE | EBUSY, ALLOW);
    /* With this flag, sending connects. */
    judge_call(SYS_sendto, 3, IF_ANY_BIT, MSG_FASTOPEN, REFUSE | EOPNOTSUPP, ALLOW);
    judge_call(SYS_sendmsg, 2, IF_ANY_BIT, MSG_FASTOPEN, REFUSE | EOPNOTSUPP, ALLOW);
    judge_call(SYS_sendmmsg, 3, IF_ANY_BIT, MSG_FASTOPEN, REFUSE | EOPNOTSUPP, ALLOW);
}

/* The allowlist has refused every other architecture's calls. */
int install_listener(void) {
    add(LOAD, 0, 0, 0);
    judge_arguments();
    for (size_t i = 0; i < CALL_COUNT; i++) return_if(IF_EQUAL, CALLS[i].number, NOTIFY);
    for (size_t i = 0; i < MORE_COUNT; i++) return_if(IF_EQUAL, MORE_CALLS[i].number, NOTIFY);
    for (size_t i = 0; i < sizeof MISSING_CALLS / sizeof *MISSING_CALLS; i++)
        return_if(IF_EQUAL, MISSING_CALLS[i], REFUSE | ENOSYS);
    add(RETURN, ALLOW, 0, 0);
    struct { unsigned short length; struct instruction *code; } program = {length, code};
    return syscall(SYS_seccomp, FILTER_MODE, NEW_LISTENER | WAIT_KILLABLE, &program);
}
