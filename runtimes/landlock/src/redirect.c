/* The calls that only the caller itself can make, such as chdir. Where the host has something else
 * at the path, as it has in /tmp, the caller is given another path.
 *
 * A listener cannot change a call's arguments, so the broker traces the caller for a moment, points
 * the path at spare stack, and has the call restarted. It writes the new path there when the call
 * comes again, since a signal's handler may use that stack in between. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "landlock.h"
#include "redirect.h"

enum { RESTART_ALWAYS = 513, MOST_REDIRECTED = 64 };
enum { SPARE_DESCRIPTORS = 8, HIGH_DESCRIPTOR = 1024 };
#define OUR_FOLDER (O_DIRECTORY | O_APPEND) /* no program opens a folder so */

static struct redirected { pid_t thread; uint64_t given, spare; } redirected[MOST_REDIRECTED];
static size_t next_redirected;

/* Gives a restarted call its own path back, so that it is judged as it was the first time. */
void recall_redirected(struct request *request) {
    if (request->call->path == NONE) return;
    uint64_t *path = &request->arguments[request->call->path];
    for (struct redirected *each = redirected; each < redirected + MOST_REDIRECTED; each++) {
        if (each->thread != request->thread || each->spare != *path) continue;
        request->spare = each->spare, *path = each->given, each->thread = 0;
        return;
    }
}

static void expect_again(const struct request *request, uint64_t spare) {
    uint64_t given = request->arguments[request->call->path];
    redirected[next_redirected++ % MOST_REDIRECTED] = (struct redirected){request->thread, given, spare};
}

static void point_at_spare_stack(const struct request *request) {
    struct user_regs_struct registers;
    struct iovec all = {&registers, sizeof registers};
    if (ptrace(PTRACE_GETREGSET, request->thread, NT_PRSTATUS, &all)) return;
    int index = request->call->path;
#ifdef __x86_64__
    uint64_t spare = *(index ? &registers.rsi : &registers.rdi) = SPARE_STACK(registers.rsp);
#else
    uint64_t spare = registers.regs[index] = SPARE_STACK(registers.sp);
#endif
    if (!ptrace(PTRACE_SETREGSET, request->thread, NT_PRSTATUS, &all)) expect_again(request, spare);
}

static long leave_to_tracer(const struct request *request) {
    unsigned long long stack;
    char *tracer = strstr(read_of_process(request->thread, "status"), "\nTracerPid:");
    if (!tracer || !atoi(tracer + 11) || !runs_guest(atoi(tracer + 11))) return -EPERM; /* a debugger */
    if (sscanf(read_of_process(request->thread, "syscall"), "%*d %*x %*x %*x %*x %*x %*x %llx", &stack) != 1)
        return LATER; /* it has yet to fall asleep */
    expect_again(request, SPARE_STACK(stack));
    return -WANTS_REDIRECT;
}

static long restart_with_spare_path(const struct request *request) {
    int status;
    if (ptrace(PTRACE_SEIZE, request->thread, 0, 0)) return leave_to_tracer(request);
    ptrace(PTRACE_INTERRUPT, request->thread, 0, 0);
    bool is_restarted = respond(request->id, -RESTART_ALWAYS);
    if (waitpid(request->thread, &status, __WALL) < 0 || !WIFSTOPPED(status)) return ANSWERED;
    if (is_restarted) point_at_spare_stack(request);
    ptrace(PTRACE_DETACH, request->thread, 0, status >> 16 ? 0 : WSTOPSIG(status));
    return ANSWERED;
}

/* `make_path` gives the caller what it needs, and writes the path that leads there. */
long redirect(const struct request *request, long (*make_path)(const struct request *, const void *, char *),
              const void *subject) {
    char path[PATH_ROOM];
    if (!request->spare) return restart_with_spare_path(request);
    return make_path(request, subject, path) ?: write_memory(request, request->spare, path, strlen(path) + 1) ?: CONTINUE;
}

/* Nothing can close the descriptor again before an exec, so each thread's calls share one number. */
static int spare_number(const struct request *request) {
    struct rlimit limit;
    if (prlimit(request->thread, RLIMIT_NOFILE, NULL, &limit) || limit.rlim_cur < HIGH_DESCRIPTOR) return -1;
    int number = HIGH_DESCRIPTOR - 1 - request->thread % SPARE_DESCRIPTORS;
    long flags = descriptor_field(request, number, "flags:");
    return flags < 0 || (flags & OUR_FOLDER) == OUR_FOLDER ? number : -1;
}

/* A program is named for the last part of its path, so the way is through its folder if the
 * sandbox may list that. */
static long path_through_descriptor(const struct request *request, const void *subject, char *path) {
    const struct place *place = subject;
    bool is_folder = S_ISDIR(place->facts.st_mode);
    bool by_parent = !is_folder && *place->name && place->view_leaf == place->leaf;
    if (!is_folder && !by_parent && !S_ISREG(place->facts.st_mode)) return -EOPNOTSUPP;
    int fd = by_parent ? openat(place->view_folder, ".", OUR_FOLDER) : open_in_view(place, is_folder ? OUR_FOLDER : 0);
    if (fd < 0) return -errno;
    long number = put_descriptor(request, fd, O_CLOEXEC, is_folder || by_parent ? spare_number(request) : -1);
    close(fd);
    sprintf(path, "/proc/self/fd/%ld%s%s", number, is_folder || by_parent ? "/" : "", by_parent ? place->leaf : is_folder ? "." : "");
    return number < 0 ? number : 0;
}

/* Whether the kernel, following the path on the host, comes to this file. */
bool kernel_finds(const struct request *request, const char *path, const struct stat *facts) {
    struct stat found;
    int start = *path == '/' ? -1 : open(link_of_caller(request, request->folder), O_PATH);
    int flags = AT_EMPTY_PATH | (S_ISLNK(facts->st_mode) ? AT_SYMLINK_NOFOLLOW : 0);
    bool is_found = !fstatat(start, path, &found, flags) && is_same_file(&found, facts);
    if (start >= 0) close(start);
    return is_found;
}

static long path_on_host(const struct request *request, const void *subject, char *path) {
    const struct place *place = subject;
    ssize_t length = readlink(path_of_descriptor(place->view_folder), path, PATH_ROOM);
    if (length > 0 && length + strlen(place->view_leaf) + 2 <= PATH_ROOM) {
        sprintf(path + length, "/%s", place->view_leaf);
        if (kernel_finds(request, path, &place->facts)) return 0;
    }
    return path_through_descriptor(request, subject, path); /* the user cannot reach it by name */
}

long leave_to_kernel(const struct request *request, const struct place *place) {
    static char path[PATH_MAX];
    if (read_text(request, request->arguments[request->call->path], path, sizeof path)) return -EFAULT;
    bool goes_astray = request->spare || (place->tree && !kernel_finds(request, path, &place->facts));
    return goes_astray ? redirect(request, path_on_host, place) : CONTINUE;
}

/* chdir and inotify_add_watch */
long handle_by_kernel(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    enum { DONT_FOLLOW = 0x02000000 };
    bool watches = request->call->action == DO_WATCH;
    long result = locate_first(request, place, watches && request->rest[0] & DONT_FOLLOW ? 0 : FOLLOW_LINK);
    if (result || !place->exists) return result ?: -ENOENT;
    return watches || S_ISDIR(place->facts.st_mode) ? leave_to_kernel(request, place) : -ENOTDIR;
}
