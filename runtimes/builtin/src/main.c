/* Reads the steps, from the arguments or else from descriptor 3, and runs them in order.
 * A step is a verb, a count, and that many words. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher.h"

enum { EXIT_LAUNCH_FAILED = 125 };

static int status_fd = STDERR_FILENO;
static const char *current_verb = "read";

void fail(const char *subject) {
    char end = status_fd == STATUS_FD ? '\0' : '\n';
    dprintf(status_fd, "%s %d %s%c", current_verb, errno, subject, end);
    _exit(EXIT_LAUNCH_FAILED);
}

void fail_as(const char *verb, const char *subject) {
    current_verb = verb;
    fail(subject);
}

long must(long result, const char *subject) {
    if (result < 0) fail(subject);
    return result;
}

long number(const char *word) { return strtol(word, NULL, 10); }

void write_file(const char *path, int flags, const char *text) {
    int fd = must(open(path, O_WRONLY | O_CLOEXEC | flags, 0600), path);
    must(write(fd, text, strlen(text)), path);
    close(fd);
}

static void step_write(char **args) { write_file(args[0], 0, args[1]); }

static void step_chdir(char **args) { must(chdir(args[0]), args[0]); }

/* Records this process's id and start time, so that it can be found if the holder dies. */
static void step_mark(char **args) {
    char line[2048] = {0};
    int fd = must(open("/proc/self/stat", O_RDONLY | O_CLOEXEC), "/proc/self/stat");
    must(read(fd, line, sizeof line - 1), "/proc/self/stat");
    close(fd);
    write_file(args[0], O_CREAT | O_APPEND, line);
}

static void step_exec(char **args) {
    umask(022);
    execv(args[0], args);
    fail(args[0]);
}

static void step_exit(char **args) {
    (void)args;
    _exit(0);
}

static void step_clearenv(char **args) {
    (void)args;
    clearenv();
}

static const struct {
    const char *verb;
    long least_words;
    Step *run;
} STEPS[] = {
    {"become", 3, step_become},     {"bind", 5, step_bind},         {"chdir", 1, step_chdir},
    {"clearenv", 0, step_clearenv}, {"copy", 2, step_copy},         {"detach", 1, step_detach},
    {"enter", 1, step_enter},       {"exec", 1, step_exec},         {"file", 2, step_file},
    {"fork", 2, step_fork},         {"hostname", 1, step_hostname}, {"link", 2, step_link},
    {"loopback", 0, step_loopback}, {"mark", 1, step_mark},         {"mask", 2, step_mask},
    {"mkdir", 2, step_mkdir},       {"mount", 4, step_mount},       {"move", 2, step_move},
    {"own-ids", 2, step_own_ids},   {"owner", 2, step_owner},       {"pivot", 1, step_pivot},
    {"private", 0, step_private},   {"rebind", 2, step_rebind},     {"rlimit", 2, step_rlimit},
    {"seal", 2, step_seal},         {"seccomp", 1, step_seccomp},
    {"stage", 1, step_stage},       {"unshare", 1, step_unshare},   {"userns", 5, step_userns},
    {"write", 2, step_write},       {"target", 1, step_target},     {"join", 1, step_join},
    {"serve", 3, step_serve},       {"cover", 2, step_cover},       {"uncover", 1, step_uncover},
    {"whiteout", 2, step_whiteout}, {"exit", 0, step_exit},         {"supervise", 1, step_supervise},
    {"send", 1, step_send},         {"freeze", 2, step_freeze},     {"show", 2, step_show},
    {"landlock", 4, step_landlock},
};

static void run_step(char **args, long count) {
    for (size_t i = 0; i < sizeof STEPS / sizeof *STEPS; i++) {
        if (strcmp(STEPS[i].verb, current_verb) == 0 && count >= STEPS[i].least_words) {
            char *next = args[count];
            args[count] = NULL;
            STEPS[i].run(args);
            args[count] = next;
            return;
        }
    }
    errno = EINVAL;
    fail("unknown step");
}

static char **read_words(long *count) {
    struct stat info;
    must(fstat(STEPS_FD, &info), "steps");
    char *text = calloc(info.st_size + 1, 1);
    char **words = calloc(info.st_size + 1, sizeof *words);
    if (!text || !words || pread(STEPS_FD, text, info.st_size, 0) != info.st_size) fail("steps");
    *count = 0;
    for (char *word = text; word < text + info.st_size; word += strlen(word) + 1)
        words[(*count)++] = word;
    close(STEPS_FD);
    return words;
}

int main(int argc, char **argv) {
    char **words = argv + 1;
    long left = argc - 1;
    if (left == 0) {
        /* The status pipe closes at exec, which tells the holder that every step worked. */
        must(fcntl(STATUS_FD, F_SETFD, FD_CLOEXEC), "status");
        status_fd = STATUS_FD;
        must(syscall(SYS_close_range, STATUS_FD + 1, ~0U, 0), "close_range");
        words = read_words(&left);
    }
    umask(0);
    while (left >= 2) {
        long count = number(words[1]);
        if (count < 0 || count > left - 2) break;
        current_verb = words[0];
        run_step(words + 2, count);
        words += count + 2;
        left -= count + 2;
    }
    errno = EINVAL;
    fail("the steps end without exec");
}
