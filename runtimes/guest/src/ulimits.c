/* Starts a command with resource limits. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "guest.h"
#include "misses.h"

/* The arguments are any number of RESOURCE:SOFT:HARD, "--", and the command. -1 is no limit.
 * Nobody inside may raise a hard limit, so the present one is the most that a command gets. */
_Noreturn void run_with_limits(char **args) {
    int resource;
    long long soft, hard;
    for (; *args && sscanf(*args, "%d:%lld:%lld", &resource, &soft, &hard) == 3; args++) {
        struct rlimit limit;
        if (getrlimit(resource, &limit)) die("getrlimit");
        if ((rlim_t)hard < limit.rlim_max) limit.rlim_max = hard;
        limit.rlim_cur = (rlim_t)soft < limit.rlim_max ? (rlim_t)soft : limit.rlim_max;
        if (setrlimit(resource, &limit)) die("setrlimit");
    }
    errno = EINVAL;
    if (!*args || !args[1]) die("no command to limit");
    become_command(args + 1);
}

_Noreturn void become_command(char **command) {
    execvp(*command, command);
    int error = errno;
    dprintf(2, "fumehood: %s: %s\n", *command, error == ENOENT ? "command not found" : strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}
