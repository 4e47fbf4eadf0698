/* The broker's loop: take one stopped call, handle it, answer it. */
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "broker.h"

/* The kernel's structures and numbers, under own names: older headers lack some. */
struct notification {
    uint64_t id;
    uint32_t thread, flags;
    int32_t number;
    uint32_t architecture;
    uint64_t instruction, arguments[6];
};
struct response { uint64_t id; int64_t value; int32_t error; uint32_t flags; };
struct addition { uint64_t id; uint32_t flags, source, wanted, descriptor_flags; };
#define RECEIVE _IOWR('!', 0, struct notification)
#define RESPOND _IOWR('!', 1, struct response)
#define ADD_DESCRIPTOR _IOW('!', 3, struct addition)
#define SET_FLAGS _IOW('!', 4, uint64_t)
enum { RESPONSE_CONTINUES = 1, WAKE_ON_SAME_CPU = 1, MOST_TAKEN = 256 };

struct tree *trees;
size_t tree_count;
int view_root;
bool serves_reads;
static int listener;
static cpu_set_t own_cpus;
static struct notification taken[MOST_TAKEN];
static size_t first_taken, taken_count;

static long control(unsigned long command, void *argument) {
    return result_of(syscall(SYS_ioctl, listener, command, argument));
}

/* Gives the caller a copy of `fd` and returns its number there. The kernel wakes the caller to take
 * it, on an idle CPU if it can, and that costs more than the rest of an open. So both are kept on
 * this CPU meanwhile. The caller is still stopped when it gets its own CPUs back, and this copy is
 * closed by then too: or running a program that was just written could give ETXTBSY. */
long hand_over(const struct request *request, int fd, int flags) {
    cpu_set_t here, theirs;
    int cpu = sched_getcpu();
    CPU_ZERO(&here);
    bool is_kept = !sched_getaffinity(request->thread, sizeof theirs, &theirs) && cpu >= 0 &&
                   CPU_ISSET(cpu, &theirs);
    if (is_kept) CPU_SET(cpu, &here);
    is_kept = is_kept && !sched_setaffinity(request->thread, sizeof here, &here);
    if (is_kept) sched_setaffinity(0, sizeof here, &here);

    struct addition addition = {request->id, 0, fd, 0, flags & O_CLOEXEC};
    long result = control(ADD_DESCRIPTOR, &addition);
    if (is_kept) sched_setaffinity(request->thread, sizeof theirs, &theirs);
    if (is_kept) sched_setaffinity(0, sizeof own_cpus, &own_cpus);
    close(fd);
    return result;
}

static Handler *handler_of(enum action action) {
    switch (action) {
    case DO_OPEN: case DO_OPEN2: case DO_CREAT: return handle_open;
    case DO_MKDIR: case DO_MKNOD: case DO_SYMLINK: return handle_make;
    case DO_UNLINK: case DO_RMDIR: return handle_remove;
    case DO_RENAME: case DO_LINK: return handle_move;
    case DO_BIND: return handle_bind;
    case DO_ACCESS: return handle_access;
    case DO_LIST: return handle_list;
    case DO_UMASK: return handle_umask;
    case DO_EXEC: return handle_exec;
    default: return handle_attribute;
    }
}

static long handle(const struct notification *stopped) {
    static struct place place, other;
    const struct call *call = CALLS;
    while (call->number != stopped->number)
        if (++call == CALLS + CALL_COUNT) return -ENOSYS;

    struct request request = {.id = stopped->id, .thread = stopped->thread, .call = call};
    memcpy(request.arguments, stopped->arguments, sizeof request.arguments);
    request.rest = request.arguments + call->rest;
    request.folder = call->folder == NONE ? AT_FDCWD : (int)request.arguments[call->folder];
    request.at_flags = call->at_flags >= 0 ? (int)request.arguments[call->at_flags] : 0;
    place.view_folder = place.folder = place.object = -1;
    other.view_folder = other.folder = other.object = -1;
    place.tree = other.tree = NULL;
    long result = handler_of(call->action)(&request, &place, &other);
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
 * calls are taken at once even while the holder thinks, and then wait their turn. */
void await_holder(void) {
    struct pollfd watched[] = {{STDIN_FILENO, POLLIN, 0}, {listener, POLLIN, 0}};
    while (taken_count < MOST_TAKEN && poll(watched, 2, -1) > 0 && watched[1].revents == POLLIN) {
        take_call();
        if (watched[0].revents) return;
    }
}

static void serve_next(void) {
    struct notification stopped = taken[first_taken];
    first_taken = (first_taken + 1) % MOST_TAKEN, taken_count--;
    long result = handle(&stopped);
    struct response response = {.id = stopped.id};
    if (result == CONTINUE) response.flags = RESPONSE_CONTINUES;
    else if (result < 0) response.error = result;
    else response.value = result;
    control(RESPOND, &response);
}

/* The arguments are 1 if reads are served too, then each tree's path, context and 1 if writable. */
void serve(char **args, int root, int mount_table) {
    view_root = root;
    serves_reads = *args[0] == '1';
    for (char **word = args + 1; word[0] && word[1] && word[2]; word += 3) {
        if (!(trees = realloc(trees, ++tree_count * sizeof *trees))) _exit(1);
        trees[tree_count - 1] = (struct tree){word[0], word[1], strlen(word[0]), *word[2] == '1'};
    }
    prepare_callers();
    sched_getaffinity(0, sizeof own_cpus, &own_cpus);
    listener = connect_to_holder();
    control(SET_FLAGS, (void *)WAKE_ON_SAME_CPU); /* only faster; older kernels lack it */

    /* A save on the host lifts the mount that hides a file, which shows in the mount table. */
    struct pollfd watched[] = {
        {listener, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}, {serves_reads ? mount_table : -1, POLLPRI, 0},
    };
    for (;;) {
        if (poll(watched, 3, taken_count ? 0 : -1) < 0) continue;
        if (watched[1].revents || watched[0].revents & POLLHUP) _exit(0);
        if (watched[0].revents && taken_count < MOST_TAKEN) take_call();
        if (watched[2].revents) ask_to_recover();
        if (taken_count) serve_next();
    }
}
