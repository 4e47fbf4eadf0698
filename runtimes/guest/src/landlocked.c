/* The guest's part in a sandbox that has no namespaces; see runtimes/landlock/src/landlock.h. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "misses.h"
#include "network.h"

enum { BROKER_FD = 3, CREATE_RULESET = 444, RESTRICT_SELF = 446, MAKE_BLOCK = 1 << 11, FILTERED = 2 };

bool is_landlocked;

/* Anywhere else it would run commands unconfined. Only that sandbox's filter ignores this prctl. */
void join_landlock(void) {
    prctl(PR_SET_DUMPABLE, 0);
    errno = EPERM;
    if (prctl(PR_GET_DUMPABLE) != 1 || prctl(PR_GET_SECCOMP) != FILTERED) die("refusing to run outside a sandbox");
    if (fcntl(BROKER_FD, F_SETFD, FD_CLOEXEC)) die("the broker's channel");
    is_landlocked = true;
    abilities |= DIVERTS;
}

void hear_landlock_broker(void) { take_connects_from(BROKER_FD); }

/* No process can trace one of an outer domain. The domain must refuse something, whatever it is. */
bool leave_guests_domain(void) {
    if (!is_landlocked) return true;
    uint64_t refused = MAKE_BLOCK;
    int ruleset = syscall(CREATE_RULESET, &refused, sizeof refused, 0);
    return ruleset >= 0 && !syscall(RESTRICT_SELF, ruleset, 0) && !close(ruleset);
}

/* As chdir, which would cost the broker a redirect. */
int enter_folder(const char *path) {
    int folder = is_landlocked ? open(path, O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0) return chdir(path);
    int result = fchdir(folder);
    close(folder);
    return result;
}

static int descriptor_in(const char *path) { return strrchr(path, '/') ? atoi(strrchr(path, '/') + 1) : -1; }

/* Runs a script's interpreter, as the kernel would have; see runtimes/landlock/src/execs.c. */
_Noreturn void run_script(char **argv) {
    static char text[8192];
    int words = descriptor_in(argv[2]);
    char *line_end = read(words, text, sizeof text - 3) > 0 ? strchr(text, '\n') : NULL;
    if (!line_end) die("reading a script's first line");
    close(words);
    close(descriptor_in(argv[0]));
    char *interpreter = line_end + 1, *argument = strchr(interpreter, '\0') + 1;
    argv[2] = strchr(argument, '\0') + 1;
    argv[1] = argument;
    argv += !*argument;
    argv[0] = interpreter;
    execv(interpreter, argv);
    become_command(argv);
}
