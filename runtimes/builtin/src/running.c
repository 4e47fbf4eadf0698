/* Steps that work on a sandbox that is already running: its broker, and the mounts that show it
 * its own version of a guarded file. */
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../broker/src/broker.h"
#include "launcher.h"

#define OWNER_OF_NAMESPACE _IO(0xb7, 1)
enum { READ_ONLY_AND_INERT = 7 };

static struct { int user, mounts, root, mount_table; } sandbox;
static int own_mounts = -1;

static int open_of_process(const char *pid, const char *name, int flags) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/%s", pid, name);
    return must(open(path, flags | O_CLOEXEC), path);
}

void step_target(char **args) {
    sandbox.user = open_of_process(args[0], "ns/user", O_RDONLY);
    sandbox.mounts = open_of_process(args[0], "ns/mnt", O_RDONLY);
    sandbox.root = open_of_process(args[0], "root", O_PATH);
    sandbox.mount_table = open_of_process(args[0], "mountinfo", O_RDONLY);
}

void step_join(char **args) {
    int user = sandbox.user;
    if (!strcmp(args[0], "mounter")) user = must(ioctl(sandbox.mounts, OWNER_OF_NAMESPACE), args[0]);
    must(setns(user, CLONE_NEWUSER), "user namespace");
}

void step_serve(char **args) {
    close(sandbox.user);
    close(sandbox.mounts);
    close(STATUS_FD);
    serve(args, sandbox.root, sandbox.mount_table);
}

/* A mount is cloned in the namespace that has it, and attached in the sandbox's. */
static void go_to(bool is_sandbox) {
    if (own_mounts < 0) own_mounts = open_of_process("self", "ns/mnt", O_RDONLY);
    must(setns(is_sandbox ? sandbox.mounts : own_mounts, CLONE_NEWNS), "mount namespace");
}

static void cover(const char *source, const char *path) {
    go_to(false);
    int found = must(open_path(source), source);
    int mount = clone_tree(found, READ_ONLY_AND_INERT, source);
    close(found);
    go_to(true);
    attach(mount, must(open_path(path), path), path);
}

void step_cover(char **args) { cover(args[0], args[1]); }

/* Skipped if nothing is mounted there: the host lifts a mount when it replaces the file. */
void step_uncover(char **args) {
    go_to(true);
    char *slash = strrchr(args[0], '/');
    *slash = '\0';
    int parent = open_path(*args[0] ? args[0] : "/");
    if (parent >= 0 && !fchdir(parent)) umount2(slash + 1, MNT_DETACH | UMOUNT_NOFOLLOW);
    close(parent);
}

/* Makes a name seem not to exist, which no ordinary mount can. The kernel's settings for a network
 * device answer every call with ENOENT once the device has another name, so one of those is
 * mounted, from a network namespace made for the purpose, and its device is renamed. */
void step_whiteout(char **args) {
    static struct ifreq device = {.ifr_name = "lo"};
    static int control = -1, count;
    if (control < 0) {
        must(unshare(CLONE_NEWNET), "network namespace");
        control = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    }
    char source[96];
    const char *file = number(args[1]) ? "" : "/forwarding";
    snprintf(source, sizeof source, "/proc/sys/net/ipv4/conf/%s%s", device.ifr_name, file);
    cover(source, args[0]);
    snprintf(device.ifr_newname, IFNAMSIZ, "gone%d", ++count);
    struct stat facts;
    if (ioctl(control, SIOCSIFNAME, &device) || !lstat(args[0], &facts) || errno != ENOENT) {
        step_uncover(args);
        errno = EOPNOTSUPP;
        fail("whiteout");
    }
    memcpy(device.ifr_name, device.ifr_newname, IFNAMSIZ);
}
