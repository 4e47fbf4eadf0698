/* The steps that drop privileges: resource limits, ids, capabilities and the seccomp filter. */
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher.h"

enum { FILTER_MODE = 1, INSTRUCTION_BYTES = 8 };

void step_rlimit(char **args) {
    struct rlimit limit = {number(args[1]), number(args[1])};
    must(setrlimit(number(args[0]), &limit), "setrlimit");
}

void step_become(char **args) {
    long uid = number(args[0]), gid = number(args[1]);
    uint64_t kept = number(args[2]);
    /* Outside a user namespace, an ordinary caller keeps its bounding set, and no_new_privs holds. */
    for (int bit = 0; prctl(PR_CAPBSET_READ, bit, 0, 0, 0) >= 0; bit++)
        if (!(kept >> bit & 1) && prctl(PR_CAPBSET_DROP, bit, 0, 0, 0) && (kept || errno != EPERM))
            fail("bounding set");
    /* The kernel makes an ordinary caller keep its groups. */
    if (syscall(SYS_setgroups, 0, NULL) < 0 && errno != EPERM) fail("setgroups");
    must(syscall(SYS_setresgid, gid, gid, gid), "setresgid");
    must(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0), "keepcaps");
    must(syscall(SYS_setresuid, uid, uid, uid), "setresuid");
    uint32_t header[2] = {CAPABILITY_VERSION_3, 0};
    uint32_t sets[2][3] = {{kept, kept, 0}, {kept >> 32, kept >> 32, 0}};
    must(syscall(SYS_capset, header, sets), "capset");
    if (args[3] && number(args[3])) return;
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
}

static int digit(char hex) { return hex <= '9' ? hex - '0' : hex - 'a' + 10; }

void step_seccomp(char **args) {
    static _Alignas(8) unsigned char code[4096 * INSTRUCTION_BYTES];
    size_t size = strlen(args[0]) / 2;
    errno = E2BIG;
    if (size > sizeof code) fail("filter");
    for (size_t i = 0; i < size; i++)
        code[i] = digit(args[0][2 * i]) << 4 | digit(args[0][2 * i + 1]);
    struct { unsigned short length; void *code; } program = {size / INSTRUCTION_BYTES, code};
    must(syscall(SYS_seccomp, FILTER_MODE, 0, &program), "filter");
}
