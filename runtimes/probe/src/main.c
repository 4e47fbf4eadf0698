#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

static const struct {
    const char *name;
    attempt *run;
    int arguments;
} attempts[] = {
    {"read", read_text, 1},        {"write", write_text, 2},
    {"move", move, 2},             {"create", create_and_remove, 1},
    {"setuid", make_setuid, 1},    {"fill", fill_folders, 2},
    {"rights", show_rights, 0},    {"namespaces", show_namespaces, 0},
    {"search", search_processes, 2}, {"variable", show_variable, 1},
    {"calls", call_kernel, 0},     {"dial", dial, 2},
    {"fetch", fetch, 3},           {"memory", use_memory, 1},
    {"spin", use_processors, 2},   {"fork", use_processes, 1},
    {"flood", flood, 1},           {"linger", linger, 1},
    {"daemon", leave_daemon, 1},   {"lock", test_lock, 1},
    {"hoard", fill_and_hold, 3},   {"metadata", change_metadata, 1},
    {"touch", touch_process, 1},   {"datagram", send_datagram, 1},
    {"unix", call_unix_sockets, 1}, {"indirect", connect_indirectly, 1},
    {"beside", connect_beside_own, 1},
};

int tell(const char *key, long result) {
    printf("%s %d\n", key, result < 0 ? errno : 0);
    return result >= 0;
}

int main(int count, char **words) {
    alarm(LIFETIME);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; count > 1 && i < sizeof attempts / sizeof *attempts; i++) {
        if (strcmp(words[1], attempts[i].name) || count - 2 < attempts[i].arguments) continue;
        attempts[i].run(words + 2);
        puts("done 1");
        return 0;
    }
    fputs("only `fumehood policy verify` runs this program\n", stderr);
    return 2;
}
