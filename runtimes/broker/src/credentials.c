#include "credentials.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CAPABILITY_VERSION_3 = 0x20080522, MAX_GROUPS = 1024 };
enum { OVER_FILES = 0xb }; /* CHOWN, DAC_OVERRIDE and FOWNER */

static struct { long user; uint32_t capabilities; } taken;

uint32_t permitted_capabilities(void) {
    static uint32_t header[2], sets[2][3];
    if (!header[0]) {
        header[0] = CAPABILITY_VERSION_3;
        if (syscall(SYS_capget, header, sets)) _exit(1);
    }
    return sets[0][1];
}

/* The kernel escapes line breaks in a process's name, so a name cannot forge a field. */
char *status_field(char *status, const char *label) {
    char *found = strstr(status, label);
    return found ? found + strlen(label) : NULL;
}

static unsigned long file_system_id(char *ids) {
    for (int i = 0; i < 3; i++) strtoul(ids, &ids, 10); /* after the real, effective and saved */
    return strtoul(ids, NULL, 10);
}

static bool set_effective(uint32_t capabilities) {
    uint32_t permitted = permitted_capabilities(), header[2] = {CAPABILITY_VERSION_3, 0};
    uint32_t sets[2][3] = {{capabilities & permitted, permitted, 0}};
    return !syscall(SYS_capset, header, sets);
}

static bool take_ids(long user, long group, uint32_t capabilities) {
    syscall(SYS_setfsgid, group);
    syscall(SYS_setfsuid, user);
    if (syscall(SYS_setfsuid, -1) != user || syscall(SYS_setfsgid, -1) != group) return false;
    taken.user = user, taken.capabilities = capabilities;
    return set_effective(capabilities);
}

bool take_credentials(char *status, uint32_t extra) {
    static gid_t groups[MAX_GROUPS];
    char *users = status_field(status, "\nUid:"), *own_groups = status_field(status, "\nGid:");
    char *list = status_field(status, "\nGroups:"), *capabilities = status_field(status, "\nCapEff:");
    if (!users || !own_groups || !list || !capabilities || !set_effective(UINT32_MAX)) return false;
    size_t count = 0;
    for (char *end; count < MAX_GROUPS; list = end) {
        groups[count] = strtoul(list, &end, 10);
        if (end == list) break;
        count++;
    }
    /* Where groups cannot be set, the caller has the ones that we started with. */
    if (syscall(SYS_setgroups, count, groups) && errno != EPERM) return false;
    uint32_t effective = strtoull(capabilities, NULL, 16) | extra;
    return take_ids(file_system_id(users), file_system_id(own_groups), effective);
}

bool take_real_ids(char *status, uint32_t extra) {
    char *users = status_field(status, "\nUid:"), *groups = status_field(status, "\nGid:");
    char *capabilities = status_field(status, "\nCapPrm:");
    if (!users || !groups || !capabilities || !set_effective(UINT32_MAX)) return false;
    long user = atol(users);
    return take_ids(user, atol(groups), (user ? 0 : strtoull(capabilities, NULL, 16)) | extra);
}

bool create_as(long user, long group) {
    bool is_mighty = !taken.user && (taken.capabilities & OVER_FILES) == OVER_FILES;
    return !is_mighty || (set_effective(UINT32_MAX) && take_ids(user, group, taken.capabilities));
}
