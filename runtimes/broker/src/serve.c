/* The broker's loop: take one stopped call, handle it, answer it. */
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "broker.h"
#include "notifications.h"

enum { MOST_TAKEN = 256, ALONE_AFTER = 16 };
enum { MOST_POSTPONED = 1024, RETRY_MS = 2, RETRY_TURNS = 64, RESTART_AFTER_SIGNAL = 512 };

const struct view *view;
struct tree *trees;
size_t tree_count;
int view_root;
long owner_uid, owner_gid;
bool serves_reads;
static int listener;
static cpu_set_t own_cpus;
static uint32_t last_thread, calls_in_a_row;
static struct notification taken[MOST_TAKEN];
static size_t first_taken, taken_count;
static struct postponed { struct notification call; int kept; } postponed[MOST_POSTPONED];
static size_t postponed_count;

static long control(unsigned long command, void *argument) {
    return result_of(syscall(SYS_ioctl, listener, command, argument));
}

static long add_descriptor(const struct request *request, int fd, int flags, uint32_t how) {
    struct addition addition = {request->id, how, fd, 0, flags & O_CLOEXEC};
    return control(ADD_DESCRIPTOR, &addition);
}

/* Gives the caller a copy of `fd`, as `number` or else as its lowest free one, and returns which. */
long put_descriptor(const struct request *request, int fd, int flags, int number) {
    struct addition addition = {request->id, number < 0 ? 0 : ADD_AT_NUMBER, fd, number < 0 ? 0 : number, flags & O_CLOEXEC};
    return control(ADD_DESCRIPTOR, &addition);
}

/* The kernel wakes the caller to take a descriptor, on an idle CPU if it can, and that costs more
 * than the rest of an open. So both stay on this CPU meanwhile. The caller is still stopped when it
 * gets its own CPUs back. */
static long add_on_this_cpu(const struct request *request, int fd, int flags) {
    cpu_set_t here, theirs;
    int cpu = sched_getcpu();
    CPU_ZERO(&here);
    if (cpu >= 0) CPU_SET(cpu, &here);
    bool is_kept = cpu >= 0 && !sched_getaffinity(request->thread, sizeof theirs, &theirs) &&
                   CPU_ISSET(cpu, &theirs) && !sched_setaffinity(request->thread, sizeof here, &here);
    if (is_kept) sched_setaffinity(0, sizeof here, &here);
    long result = add_descriptor(request, fd, flags, 0);
    if (is_kept) sched_setaffinity(request->thread, sizeof theirs, &theirs);
    if (is_kept) sched_setaffinity(0, sizeof own_cpus, &own_cpus);
    return result;
}

/* Makes `fd` the result of the caller's open, and closes it here. Among several callers it is
 * quicker to let this one go in the same step. That will not do for a program: it could be run
 * before this copy is closed, and give ETXTBSY. */
long hand_over(const struct request *request, int fd, int flags, bool is_program) {
    bool is_alone = calls_in_a_row >= ALONE_AFTER, responds = !is_alone && !is_program;
    long result = is_alone ? add_on_this_cpu(request, fd, flags)
                           : add_descriptor(request, fd, flags, responds ? ADD_AND_RESPOND : 0);
    close(fd);
    return responds && result >= 0 ? ANSWERED : result;
}

Handler *handler_of(enum action action) {
    switch (action) {
    case DO_OPEN: case DO_OPEN2: case DO_CREAT: return handle_open;
    case DO_MKDIR: case DO_MKNOD: case DO_SYMLINK: return handle_make;
    case DO_UNLINK: case DO_RMDIR: return handle_remove;
    case DO_RENAME: case DO_LINK: return handle_move;
    case DO_BIND: return handle_bind;
    case DO_ACCESS: return handle_access;
    case DO_LIST: return handle_list;
    case DO_UMASK: return handle_umask;
    case DO_CONNECT: return handle_connect;
    case DO_EXEC: return handle_exec;
    default: return handle_attribute;
    }
}

const struct call *find_call(int number) {
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++)
        if (call->number == number) return call;
    return NULL;
}

static long handle(const struct notification *stopped, int *kept) {
    static struct place place, other;
    const struct call *call = view->find_call(stopped->number);
    if (!call) return -ENOSYS;

    struct request request = {.id = stopped->id, .thread = stopped->thread, .call = call, .kept = kept};
    memcpy(request.arguments, stopped->arguments, sizeof request.arguments);
    request.rest = request.arguments + call->rest;
    request.folder = call->folder == NONE ? AT_FDCWD : (int)request.arguments[call->folder];
    request.at_flags = call->at_flags >= 0 ? (int)request.arguments[call->at_flags] : 0;
    place.view_folder = place.folder = place.object = -1;
    other.view_folder = other.folder = other.object = -1;
    place.tree = other.tree = NULL;
    long result = view->handle(&request, &place, &other);
    release(&place);
    release(&other);
    finish_with_shadow();
    return result;
}

static void take_call(void) {
    struct notification *next = &taken[(first_taken + taken_count) % MOST_TAKEN];
    memset(next, 0, sizeof *next);
    if (control(RECEIVE, next) >= 0) taken_count++; /* else its caller has gone */
}

/* A signal interrupts a call that has not been taken yet, which few programs expect of a file. So
 * calls are taken at once even while the holder is deciding, and then queued. */
void await_holder(void) {
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {listener, POLLIN, 0}};
    while (taken_count < MOST_TAKEN && poll(watched, 2, -1) > 0 && watched[1].revents == POLLIN) {
        take_call();
        if (watched[0].revents) return;
    }
}

/* The same, during long work of the broker's own. */
void take_waiting_calls(void) {
    struct pollfd watched = {listener, POLLIN, 0};
    while (taken_count < MOST_TAKEN && poll(&watched, 1, 0) > 0 && watched.revents == POLLIN) take_call();
}

/* False if the caller has gone. */
bool respond(uint64_t id, long result) {
    struct response response = {.id = id};
    if (result == ANSWERED) return true;
    if (result == CONTINUE) response.flags = RESPONSE_CONTINUES;
    else if (result < 0) response.error = result;
    else response.value = result;
    return !control(RESPOND, &response);
}

static void serve_next(void) {
    struct notification stopped = taken[first_taken];
    first_taken = (first_taken + 1) % MOST_TAKEN, taken_count--;
    calls_in_a_row = stopped.thread == last_thread ? calls_in_a_row + 1 : 0;
    last_thread = stopped.thread;
    int kept = -1;
    long result = handle(&stopped, &kept);
    if (result == LATER && postponed_count < MOST_POSTPONED) {
        postponed[postponed_count++] = (struct postponed){stopped, kept};
        return;
    }
    if (kept >= 0) close(kept);
    respond(stopped.id, result == LATER ? -EAGAIN : result);
}

/* A caller that waits takes a signal only by leaving the call, which the kernel then restarts. */
static void serve_postponed(void) {
    size_t kept = 0;
    for (struct postponed *each = postponed; each < postponed + postponed_count; each++) {
        long result = control(IS_VALID, &each->call.id) ? ANSWERED : handle(&each->call, &each->kept);
        if (result == LATER && has_signal_waiting(each->call.thread)) result = -RESTART_AFTER_SIGNAL;
        if (result == LATER) postponed[kept++] = *each;
        else if (each->kept >= 0) close(each->kept);
        if (result != LATER) respond(each->call.id, result);
    }
    postponed_count = kept;
}

void serve_calls(int from, int hosts_changes, short events) {
    listener = from;
    sched_getaffinity(0, sizeof own_cpus, &own_cpus);
    control(SET_FLAGS, (void *)WAKE_ON_SAME_CPU); /* only faster; older kernels lack it */

    struct pollfd watched[] = {
        {listener, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}, {hosts_changes, events, 0}, {guest_channel, POLLIN, 0},
    };
    for (unsigned turns = 0;; turns++) {
        int ready = poll(watched, 4, taken_count ? 0 : postponed_count ? RETRY_MS : -1);
        if (ready < 0) continue;
        if (watched[1].revents || watched[0].revents & POLLHUP) _exit(0);
        if (watched[0].revents && taken_count < MOST_TAKEN) take_call();
        if (watched[2].revents) view->on_hosts_change();
        if (watched[3].revents) take_connect_result();
        if (taken_count) serve_next();
        if (postponed_count && (!ready || turns % RETRY_TURNS == 0)) serve_postponed();
    }
}
