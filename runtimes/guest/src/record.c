/* Runs a command under ptrace, and writes down each path that it misses and each call that is
 * refused. It stops the command at every system call, so it is only for learning a policy. */
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../../broker/src/calls.h"
#include "../../landlock/src/redirect.h"
#include "misses.h"

enum { MAX_RECORD = 16 << 20 };
/* ptrace's numbers, defined here because the C libraries' headers differ. */
enum { RESUME = 24, GET_EVENT = 0x4201, GET_REGISTERS = 0x4204, SET_REGISTERS, SEIZE, INTERRUPT, LISTEN_IN_STOP };
enum { MARKS_CALLS = 1, FOLLOWS_CHILDREN = 2 | 4 | 8, REPORTS_EXEC = 0x10, GENERAL_REGISTERS = 1 };
enum { EXEC_EVENT = 4, STOP_EVENT = 128, AT_CALL = SIGTRAP | 0x80 };

/* Indexes among a thread's registers. */
#ifdef __x86_64__
enum { REGISTER_COUNT = 27, CALL_NUMBER = 15, RESULT = 10, STACK = 19, NEXT = 16, CALL_BYTES = 2 };
static const int ARGUMENTS[] = {14, 13, 12, 7};
#else
enum { REGISTER_COUNT = 34, CALL_NUMBER = 8, RESULT = 0, STACK = 31, NEXT = 32, CALL_BYTES = 4 };
static const int ARGUMENTS[] = {0, 1, 2, 3};
#endif

/* The calls that only look at a path. The broker's table has the rest. */
static const struct call LOOKS[] = {
    {SYS_newfstatat, DO_ACCESS, 0, 1, NONE, NONE}, {SYS_statx, DO_ACCESS, 0, 1, NONE, NONE},
    {SYS_readlinkat, DO_ACCESS, 0, 1, NONE, NONE}, {SYS_chdir, DO_ACCESS, NONE, 0, NONE, NONE},
    {SYS_statfs, DO_ACCESS, NONE, 0, NONE, NONE},
#ifdef SYS_open
    {SYS_stat, DO_ACCESS, NONE, 0, NONE, NONE},    {SYS_lstat, DO_ACCESS, NONE, 0, NONE, NONE},
    {SYS_readlink, DO_ACCESS, NONE, 0, NONE, NONE},
#endif
};

struct thread {
    pid_t id;
    bool is_in_call;
    uint64_t number, arguments[4];
};

struct noted {
    off_t offset;
    struct miss miss; /* only as long as its path */
};

static int record;
static off_t record_size;
static char **whole_trees;
static void *threads, *all_noted;

static _Noreturn void die(const char *what) {
    dprintf(2, "fumehood: %s: %s\n", what, strerror(errno));
    _exit(125);
}

static long trace(long request, pid_t thread, long address, long data) {
    return syscall(SYS_ptrace, request, thread, address, data);
}

static int by_id(const void *one, const void *other) { return *(const pid_t *)one - *(const pid_t *)other; }

static struct thread *thread_of(pid_t id) {
    struct thread **known = tfind(&id, &threads, by_id), *thread = known ? *known : calloc(1, sizeof *thread);
    if (!thread) die("recording");
    thread->id = id;
    if (!known && !tsearch(thread, &threads, by_id)) die("recording");
    return thread;
}

static void forget_thread(pid_t id) {
    struct thread *thread = thread_of(id);
    tdelete(thread, &threads, by_id);
    free(thread);
}

static int by_content(const void *one, const void *other) {
    const struct miss *a = &((const struct noted *)one)->miss, *b = &((const struct noted *)other)->miss;
    size_t start = offsetof(struct miss, access);
    return a->length - b->length ?: memcmp((const char *)a + start, (const char *)b + start, MISS_SIZE(a) - start);
}

/* Each is written at once, since a timeout kills this process too. A repeat only moves its time. */
static void note(struct noted *new) {
    if (record_size > MAX_RECORD) new->miss = (struct miss){.access = IS_LOST};
    size_t size = MISS_SIZE(&new->miss), kept_size = offsetof(struct noted, miss) + size;
    struct noted **known = tfind(new, &all_noted, by_content);
    new->offset = known ? (*known)->offset : record_size;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    new->miss.last_us = now.tv_sec * 1000000ull + now.tv_nsec / 1000;
    if (pwrite(record, &new->miss, size, new->offset) != (ssize_t)size) die("writing the record");
    if (known) return;
    record_size += size;
    void *kept = malloc(kept_size);
    if (!kept || !tsearch(memcpy(kept, new, kept_size), &all_noted, by_content)) die("recording");
}

static ssize_t read_memory(pid_t thread, uint64_t address, void *into, size_t size) {
    struct iovec here = {into, size}, there = {(void *)(uintptr_t)address, size};
    ssize_t length = process_vm_readv(thread, &here, 1, &there, 1, 0);
    if (length >= 0 || errno != EPERM) return length;
    char path[32]; /* Docker 20.10 refuses that call */
    sprintf(path, "/proc/%d/mem", thread);
    int memory = open(path, O_RDONLY);
    length = pread(memory, into, size, address);
    close(memory);
    return length;
}

static const struct call *path_call(uint64_t number) {
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++)
        if ((uint64_t)call->number == number) return call->path == NONE ? NULL : call;
    for (size_t i = 0; i < sizeof LOOKS / sizeof *LOOKS; i++)
        if ((uint64_t)LOOKS[i].number == number) return &LOOKS[i];
    return NULL;
}

static enum access access_of(const struct thread *thread, const struct call *call) {
    uint64_t flags = call->rest == NONE ? 0 : thread->arguments[call->rest];
    if (call->action == DO_OPEN2) read_memory(thread->id, flags, &flags, sizeof flags);
    switch (call->action) {
    case DO_OPEN: case DO_OPEN2: return flags & (O_ACCMODE | O_CREAT | O_TRUNC) ? WRITES_TO : READS;
    case DO_ACCESS: return flags & W_OK ? WRITES_TO : EXAMINES;
    case DO_EXEC: return EXECUTES;
    default: return WRITES_TO;
    }
}

/* Gives the call's path from our own root. False if the thread cannot be looked into. */
static bool read_whole_path(const struct thread *thread, const struct call *call, char *into) {
    static char path[PATH_MAX];
    char link[64];
    uint64_t address = thread->arguments[call->path];
    *path = '\0';
    ssize_t length = address ? read_memory(thread->id, address, path, sizeof path) : 1;
    if (length <= 0 || !memchr(path, '\0', length)) return false;
    int folder = call->folder == NONE ? AT_FDCWD : (int)thread->arguments[call->folder];
    if (*path != '/' && folder != AT_FDCWD) sprintf(link, "/proc/%d/fd/%d", thread->id, folder);
    else sprintf(link, "/proc/%d/%s", thread->id, *path == '/' ? "root" : "cwd");
    if ((length = readlink(link, into, PATH_MAX - 1)) <= 0) return false;
    sprintf(into + length, "/%s", path);
    return true;
}

static bool is_in_whole_tree(const char *path) {
    for (char **tree = whole_trees; *tree; tree++)
        if (!strncmp(path, *tree, strlen(*tree)) && path[strlen(*tree)] == '/') return true;
    return false;
}

static void note_failure(const struct thread *thread, int error) {
    static struct noted new;
    static char path[2 * PATH_MAX];
    struct miss *miss = &new.miss;
    const struct call *call = path_call(thread->number);
    miss->error = error, miss->length = miss->found = 0;
    if (!call && (error == EPERM || error == ENOSYS)) {
        miss->access = CALLS_KERNEL, miss->found = thread->number;
    } else if (!call || (error != ENOENT && error != EROFS)) {
        return;
    } else if (!read_whole_path(thread, call, path)) {
        miss->access = IS_LOST;
    } else {
        miss->access = access_of(thread, call);
        if (!follow_path(miss, path)) return;
        if (error == ENOENT && (miss->found == miss->length || is_in_whole_tree(miss->path))) return;
    }
    note(&new);
}

/* Has the thread make its call again, with the path where landlock's broker will write another. */
static void redirect(const struct thread *thread, uint64_t *registers) {
    const struct call *call = path_call(thread->number);
    registers[RESULT] = thread->number; /* x86 takes the number there, and ARM its first argument */
    registers[ARGUMENTS[0]] = thread->arguments[0];
    registers[ARGUMENTS[call ? call->path : 1 /* inotify_add_watch */]] = SPARE_STACK(registers[STACK]);
    registers[NEXT] -= CALL_BYTES;
    trace(SET_REGISTERS, thread->id, GENERAL_REGISTERS, (long)&(struct iovec){registers, REGISTER_COUNT * sizeof *registers});
}

/* A thread stops as it enters a call, and again as it leaves. */
static void at_call(struct thread *thread) {
    uint64_t registers[REGISTER_COUNT];
    struct iovec room = {registers, sizeof registers};
    if (trace(GET_REGISTERS, thread->id, GENERAL_REGISTERS, (long)&room)) return;
    if ((thread->is_in_call = !thread->is_in_call)) {
        thread->number = registers[CALL_NUMBER];
        for (int i = 0; i < 4; i++) thread->arguments[i] = registers[ARGUMENTS[i]];
    } else if (registers[RESULT] == (uint64_t)-WANTS_REDIRECT) {
        redirect(thread, registers);
    } else if (registers[RESULT] > -4096ull) {
        note_failure(thread, -registers[RESULT]);
    }
}

static void resume(pid_t id, int status) {
    int signal = WSTOPSIG(status), event = status >> 16;
    if (signal == AT_CALL) at_call(thread_of(id));
    if (event == EXEC_EVENT) { /* whichever thread called it has the process's id from now on */
        unsigned long caller = id;
        trace(GET_EVENT, id, 0, (long)&caller);
        forget_thread(caller);
        thread_of(id)->is_in_call = true;
    }
    if (event == STOP_EVENT && signal != SIGTRAP) trace(LISTEN_IN_STOP, id, 0, 0);
    else trace(RESUME, id, 0, event || signal == AT_CALL ? 0 : signal);
}

static _Noreturn void become_traced(char **command, const int *gate) {
    char byte;
    close(gate[1]);
    if (read(gate[0], &byte, 1) != 1) _exit(125);
    become_command(command);
}

static _Noreturn void end_as(int status) {
    if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, WTERMSIG(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    kill(getpid(), WTERMSIG(status));
    _exit(128 + WTERMSIG(status));
}

/* The arguments are the record's path, the trees in which a missing path is missing on the host too,
 * "--", and the command. What the command leaves running goes on unrecorded. */
_Noreturn void record_misses(char **args) {
    char **command = whole_trees = args + 1;
    while (*command && strcmp(*command, "--")) command++;
    errno = EINVAL;
    if (!*command || !command[1]) die("no command to record");
    *command++ = NULL;
    int gate[2], status;
    if (pipe2(gate, O_CLOEXEC)) die("recording");
    pid_t first = fork();
    if (first == 0) become_traced(command, gate);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL); /* the command gets them too, and decides */
    if (first < 0 || trace(SEIZE, first, 0, MARKS_CALLS | FOLLOWS_CHILDREN | REPORTS_EXEC))
        die("cannot trace the command");
    if ((record = open(*args, O_WRONLY | O_CREAT | O_EXCL, 0600)) < 0) die(*args);
    if (trace(INTERRUPT, first, 0, 0) || write(gate[1], "", 1) != 1) die("recording");
    for (pid_t id; (id = waitpid(-1, &status, __WALL)) > 0;) {
        if (WIFSTOPPED(status)) resume(id, status);
        else if (id == first) end_as(status);
        else forget_thread(id);
    }
    die("recording");
}
