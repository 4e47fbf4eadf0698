/* Builds the file tree. No path is ever resolved through a symbolic link, and every mount is
 * made on a descriptor, so a workspace that changes meanwhile cannot redirect one. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "launcher.h"

/* The kernel's values, defined here because C libraries disagree on which header has them. */
enum { NO_SYMLINKS = 0x04, TREE_CLONE = 1, RECURSIVE = 0x8000, BOTH_PATHS_EMPTY = 0x44 };
enum { ATTR_READ_ONLY = 1, ATTR_IDMAP = 0x100000 };
struct open_request { uint64_t flags, mode, resolve; };
struct attributes { uint64_t set, clear, propagation, userns; };

static uid_t owner_uid;
static gid_t owner_gid;

/* A link at the end of the path is opened itself; a link before that is an error. */
int open_path(const char *path) {
    struct open_request request = {O_PATH | O_NOFOLLOW | O_CLOEXEC, 0, NO_SYMLINKS};
    return syscall(SYS_openat2, AT_FDCWD, path, &request, sizeof request);
}

static mode_t kind_of(int fd) {
    struct stat info;
    must(fstat(fd, &info), "fstat");
    return info.st_mode & S_IFMT;
}

static int make(char *path, mode_t mode, const char *text);

/* Opens the folder that holds `path`, making it if needed. */
static int open_parent(char *path, const char **name) {
    char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    if (!slash) return must(open_path("."), path);
    *slash = '\0';
    int parent = make(path, S_IFDIR | 0755, NULL);
    *slash = '/';
    return parent;
}

/* Returns a descriptor for a file, and otherwise 0. */
static int create(int parent, const char *name, mode_t mode, const char *text) {
    if (S_ISDIR(mode)) return mkdirat(parent, name, mode & 07777);
    if (S_ISLNK(mode)) return symlinkat(text, parent, name);
    return openat(parent, name, O_WRONLY | O_CREAT | O_EXCL, mode & 07777);
}

/* An ID-mapped volume takes files only from an id that it maps, which the host's root is not. */
static int create_as_owner(int parent, const char *name, mode_t mode, const char *text) {
    uint32_t header[2] = {CAPABILITY_VERSION_3, 0}, sets[2][3];
    must(syscall(SYS_capget, header, sets), "capget");
    long gid = syscall(SYS_setfsgid, owner_gid), uid = syscall(SYS_setfsuid, owner_uid);
    must(syscall(SYS_capset, header, sets), "capset"); /* that took root's rights over files away */
    int made = create(parent, name, mode, text), error = errno;
    syscall(SYS_setfsuid, uid);
    syscall(SYS_setfsgid, gid);
    errno = error;
    return made;
}

/* Opens `path`, first making it, as a folder, file or link, if it is missing. */
static int make(char *path, mode_t mode, const char *text) {
    int fd = open_path(path);
    if (fd >= 0 || errno != ENOENT) return must(fd, path);
    const char *name;
    int parent = open_parent(path, &name);
    int made = create(parent, name, mode, text);
    if (made < 0 && errno == EOVERFLOW) made = create_as_owner(parent, name, mode, text);
    must(made, path);
    if (S_ISREG(mode)) {
        must(write(made, text, strlen(text)), path);
        close(made);
    }
    must(fchownat(parent, name, owner_uid, owner_gid, AT_SYMLINK_NOFOLLOW), path);
    close(parent);
    return must(open_path(path), path);
}

static int set_attributes(int tree, int flags, struct attributes wanted) {
    return syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | flags, &wanted, sizeof wanted);
}

int clone_tree(int source, long attributes, const char *subject) {
    int flags = TREE_CLONE | O_CLOEXEC | RECURSIVE | AT_EMPTY_PATH;
    int tree = must(syscall(SYS_open_tree, source, "", flags), subject);
    must(set_attributes(tree, RECURSIVE, (struct attributes){.set = attributes}), subject);
    return tree;
}

void attach(int tree, int target, const char *subject) {
    must(syscall(SYS_move_mount, tree, "", target, "", BOTH_PATHS_EMPTY), subject);
    close(tree);
    close(target);
}

static void mount_on(int target, const char *type, long flags, const char *data, char *subject) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", target);
    must(mount(type, path, type, flags, data), subject);
    close(target);
}

/* Returns -1 for a path that does not exist, since that needs no mask. */
static int open_if_present(const char *path) {
    int fd = open_path(path);
    if (fd < 0 && errno != ENOENT && errno != ENOTDIR) fail(path);
    return fd;
}

static void refuse_link(int fd, const char *path) {
    errno = ELOOP;
    if (kind_of(fd) == S_IFLNK) fail(path);
}

void step_owner(char **args) {
    owner_uid = number(args[0]);
    owner_gid = number(args[1]);
}

void step_mkdir(char **args) { close(make(args[0], S_IFDIR | number(args[1]), NULL)); }

void step_file(char **args) {
    close(make(args[0], S_IFREG | (args[2] ? number(args[2]) : 0644), args[1]));
}

void step_link(char **args) { close(make(args[0], S_IFLNK, args[1])); }

void step_copy(char **args) {
    const char *name;
    int parent = open_parent(args[1], &name), from = must(open(args[0], O_RDONLY), args[0]);
    int to = must(openat(parent, name, O_WRONLY | O_CREAT | O_EXCL, 0755), args[1]);
    must(fchown(to, owner_uid, owner_gid), args[1]);
    close(parent);
    while (must(sendfile(to, from, NULL, INT32_MAX), args[1]) > 0) continue;
    close(from);
    close(to);
}

void step_mount(char **args) {
    int target = must(open_path(args[1]), args[1]);
    refuse_link(target, args[1]);
    mount_on(target, args[0], number(args[2]), args[3], args[1]);
}

void step_bind(char **args) {
    int source = must(open_path(args[0]), args[0]);
    refuse_link(source, args[0]);
    int tree = clone_tree(source, number(args[2]), args[0]);
    if (*args[3]) {
        struct attributes map = {.set = ATTR_IDMAP, .userns = user_namespace(args[3])};
        if (set_attributes(tree, RECURSIVE, map) < 0) fail_as("idmap", args[0]);
    }
    mode_t mode = kind_of(source) == S_IFDIR ? S_IFDIR | 0755 : S_IFREG | 0644;
    int target = number(args[4]) ? make(args[1], mode, "") : must(open_path(args[1]), args[1]);
    refuse_link(target, args[1]);
    attach(tree, target, args[1]);
    close(source);
}

void step_rebind(char **args) {
    int target = open_if_present(args[0]);
    if (target >= 0) attach(clone_tree(target, number(args[1]), args[0]), target, args[0]);
}

/* Mounts args[1] over the path. If args[1] is a file, a folder gets an empty tmpfs instead. */
void step_mask(char **args) {
    int target = open_if_present(args[0]);
    if (target < 0) return;
    int cover = must(open_path(args[1]), args[1]);
    if (kind_of(target) == S_IFDIR && kind_of(cover) != S_IFDIR)
        mount_on(target, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV, "mode=555", args[0]);
    else
        attach(clone_tree(cover, ATTR_READ_ONLY, args[0]), target, args[0]);
    close(cover);
}

void step_seal(char **args) {
    int target = must(open_path(args[0]), args[0]);
    struct attributes read_only = {.set = ATTR_READ_ONLY};
    must(set_attributes(target, number(args[1]) ? RECURSIVE : 0, read_only), args[0]);
    close(target);
}

void step_private(char **args) {
    (void)args;
    must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "/");
}

/* Unbindable, so that binding a folder above the stage does not bring the stage along. */
void step_stage(char **args) {
    must(mount("tmpfs", args[0], "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"), args[0]);
    must(mount(NULL, args[0], NULL, MS_UNBINDABLE, NULL), args[0]);
    must(chdir(args[0]), args[0]);
}

void step_move(char **args) { must(mount(args[0], args[1], NULL, MS_MOVE, NULL), args[1]); }

/* Does nothing where there is no mount, or where the kernel has locked it in place. */
void step_detach(char **args) {
    if (umount2(args[0], MNT_DETACH) && errno != EINVAL && errno != ENOENT) fail(args[0]);
}

/* The descriptor keeps the folder within the holder's reach after the stage has gone. */
void step_send(char **args) {
    int fd = must(open_path(args[0]), args[0]);
    _Alignas(struct cmsghdr) char space[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec byte = {".", 1};
    struct msghdr message = {
        .msg_iov = &byte, .msg_iovlen = 1, .msg_control = space, .msg_controllen = sizeof space};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(sizeof fd);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    must(sendmsg(STDOUT_FILENO, &message, 0), args[0]);
    close(fd);
}

void step_pivot(char **args) {
    must(chdir(args[0]), args[0]);
    must(syscall(SYS_pivot_root, ".", "."), "pivot_root");
    must(umount2(".", MNT_DETACH), "the old root");
    must(chdir("/"), "/");
}
