/* Becomes the Python program. The installer writes its script beside this file, and names the
 * interpreter in it. */

#include <errno.h>
#include <fcntl.h>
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

/* In a virtual environment that was moved or copied, the script names the old interpreter. */
static bool was_moved(const char *folder, const char *script) {
    char marker[PATH_MAX + 16], own[PATH_MAX + 16], text[2 * PATH_MAX] = "";
    snprintf(marker, sizeof marker, "%s/../pyvenv.cfg", folder);
    snprintf(own, sizeof own, "%s/python", folder);
    int file = open(script, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    bool is_read = read(file, text, sizeof text - 1) > 0;
    close(file);
    return is_read && !strstr(text, own) && !access(marker, F_OK);
}

void become_python(char **words) {
    char folder[PATH_MAX] = "", script[PATH_MAX + sizeof SCRIPT], python[sizeof script];
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0) fail("/proc/self/exe", errno);
    *strrchr(folder, '/') = '\0';
    snprintf(script, sizeof script, "%s/" SCRIPT, folder);
    words[0] = script;
    if (was_moved(folder, script)) {
        size_t count = 0;
        while (words[count]) count++;
        char **longer = calloc(count + 2, sizeof *longer);
        if (!longer) fail(script, errno);
        snprintf(python, sizeof python, "%s/python", folder);
        longer[0] = python;
        memcpy(longer + 1, words, count * sizeof *words);
        words = longer;
    }
    execv(words[0], words);
    fail(words[0], errno);
}

/* The other end is sandbox/cli/native_ending.py. */
void explain_in_python(struct outcome outcome) {
    char facts[80];
    snprintf(facts, sizeof facts, "%" PRId64 ",%d,%d,%d", outcome.pid, outcome.output_errno,
             outcome.was_interrupted, outcome.stopped_keeper);
    become_python((char *[]){"", "--explain-ending", facts, NULL});
}
