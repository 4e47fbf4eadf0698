/* What a command can see and ask of the kernel. */
#include <fcntl.h>
#include <glob.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "probe.h"

void show_rights(char **arguments) {
    (void)arguments;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets)) exit(1);
    unsigned long long permitted = sets[0].permitted | (unsigned long long)sets[1].permitted << 32, bounding = 0;
    for (int bit = 0; bit < 64; bit++)
        if (prctl(PR_CAPBSET_READ, bit, 0, 0, 0) == 1) bounding |= 1ull << bit;
    printf("capabilities %llu\nbounding %llu\nsealed %d\n", permitted, bounding, prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));

    unsigned inside, outside, size, uid = geteuid();
    FILE *map = fopen("/proc/self/uid_map", "r");
    while (map && fscanf(map, "%u %u %u", &inside, &outside, &size) == 3)
        if (uid >= inside && uid - inside < size) printf("outer_uid %u\n", outside + uid - inside);
}

/* KIND... */
void show_namespaces(char **arguments) {
    for (char **kind = arguments; *kind; kind++) {
        char path[64], link[64];
        snprintf(path, sizeof path, "/proc/self/ns/%s", *kind);
        ssize_t length = readlink(path, link, sizeof link);
        if (length > 0) printf("%s %.*s\n", *kind, (int)length, link);
    }
}

/* FILE TEXT: counts the processes that have the text in that file of /proc, this one included. */
void search_processes(char **arguments) {
    static char content[2 << 20];
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/[0-9]*/%s", arguments[0]);
    glob_t paths = {0};
    glob(pattern, 0, NULL, &paths);
    int found = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        FILE *file = fopen(paths.gl_pathv[i], "r");
        if (!file) continue;
        size_t length = fread(content, 1, sizeof content, file);
        found += memmem(content, length, arguments[1], strlen(arguments[1])) != NULL;
        fclose(file);
    }
    printf("found %d\n", found);
}

/* NAME */
void show_variable(char **arguments) {
    const char *value = getenv(arguments[0]);
    if (value) printf("value %s\n", value);
}

/* No call here has an effect, and with no filter none needs a right to get as far as it does. */
void call_kernel(char **arguments) {
    (void)arguments;
    tell("unshare", syscall(SYS_unshare, 0));
    tell("setns", syscall(SYS_setns, -1, 0));
    tell("mount", syscall(SYS_mount, NULL, NULL, NULL, 0, NULL));
    tell("keyctl", syscall(SYS_keyctl, -1, 0, 0, 0, 0));
    tell("bpf", syscall(SYS_bpf, -1, NULL, 0));
    tell("perf_event_open", syscall(SYS_perf_event_open, NULL, 0, 0, -1, -1ul));
    tell("io_uring_setup", syscall(425, 0, NULL));
    tell("clone3", syscall(435, NULL, 0));
    tell("TIOCSTI", ioctl(-1, TIOCSTI, ""));
}
