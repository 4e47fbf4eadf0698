/* Becomes the Python program. The installer writes its script beside this file, and names the
 * interpreter in it. */

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

#define SCRIPT "fumehood-python"

static _Noreturn void fail(const char *path, int cause) {
    dprintf(STDERR_FILENO,
            "fumehood: cannot run %s: %s. To use this command from another folder, link to it "
            "and do not copy it. Otherwise install fumehood again.\n",
            path, strerror(cause));
    _exit(FAILED);
}

void become_python(char **words) {
    char folder[PATH_MAX] = "", script[PATH_MAX + sizeof SCRIPT], python[sizeof script];
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0) fail("/proc/self/exe", errno);
    *strrchr(folder, '/') = '\0';
    snprintf(script, sizeof script, "%s/" SCRIPT, folder);
    words[0] = script;
    execv(script, words);

    /* In a virtual environment that was moved, the script names an interpreter that is gone. */
    int cause = errno;
    size_t count = 0;
    while (words[count]) count++;
    char **longer = calloc(count + 2, sizeof *longer);
    snprintf(python, sizeof python, "%s/python", folder);
    if (longer && cause == ENOENT && !access(script, R_OK)) {
        longer[0] = python;
        memcpy(longer + 1, words, count * sizeof *words);
        execv(python, longer);
    }
    fail(script, cause);
}

/* The other end is sandbox/cli/native_ending.py. */
void explain_in_python(struct outcome outcome) {
    char facts[80];
    snprintf(facts, sizeof facts, "%" PRId64 ",%d,%d,%d", outcome.pid, outcome.output_errno,
             outcome.was_interrupted, outcome.stopped_keeper);
    become_python((char *[]){"", "--explain-ending", facts, NULL});
}
