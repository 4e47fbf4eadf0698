/* The write broker. A sandbox sees each writable host folder, a *tree*, through a read-only mount:
 * the *view*. Seccomp stops its calls that write, and the broker makes them through a writable
 * mount that only it has. Calls on *guarded* names are put to the holder first.
 *
 * Invariants:
 * - The name that is judged is the name that is used. No link is followed on a writable mount.
 * - A call goes back to the kernel (CONTINUE) only where the caller gains nothing by swapping its
 *   arguments afterwards: the view is read-only, so the worst that it can get is EROFS.
 * - Only descriptors of regular files are handed out. A folder's would lead to every other name.
 * - If the broker or the holder dies, writes fail.
 *
 * Where there are no namespaces, the view is emulated, and nothing is read-only but by the broker's
 * word. runtimes/landlock/src/landlock.h has the invariants for that. */
#pragma once
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "calls.h"

/* A handler returns the call's result, a negative errno, or one of these. */
#define CONTINUE LONG_MIN
#define ANSWERED (LONG_MIN + 1)
#define LATER (LONG_MIN + 2) /* it would have to wait, so it is to be called again */

#define SET_ID (S_ISUID | S_ISGID)
#define SHADOWS "/.fumehood/shadows"

static inline long result_of(long value) { return value < 0 ? -errno : value; }

struct request {
    uint64_t id;
    pid_t thread;
    const struct call *call;
    uint64_t arguments[6];
    const uint64_t *rest;
    int folder, at_flags;
    int *kept;      /* a descriptor, or -1, that a handler keeps until it is called again */
    uint64_t spare; /* the caller's memory from which the kernel will read the path, if redirected */
};

struct tree {
    const char *path;    /* the same in the view and on the writable mount */
    const char *context; /* the folder that its root counts as, such as ".git", or "" */
    size_t length;
    bool writable;
    /* The rest is for an emulated view. */
    bool is_own, has_devices, is_proc; /* what is the sandbox's own has no guarded names */
    const char *source, *top_leaf;     /* its path on the host; "." for a folder, or a file's name */
    size_t source_length;
    int top; /* that folder, or that file's parent */
};

/* Where a path leads. With no `tree`, that is somewhere that the broker does not serve. */
struct place {
    const struct tree *tree;
    int view_folder; /* the parent, in the view */
    int folder;      /* the parent, on the writable mount */
    int object;      /* set if the path named a descriptor, or a folder by "." or ".." */
    char path[PATH_MAX + NAME_MAX + 2];
    const char *name; /* below the tree's root */
    const char *leaf, *view_leaf; /* they differ only under an emulated cover */
    char cover[PATH_MAX];
    int access; /* of a descriptor that has no name in an emulated view */
    struct stat facts;
    bool exists, ends_in_slash;
};

static inline bool is_same_file(const struct stat *one, const struct stat *other) {
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

typedef long Handler(const struct request *request, struct place *place, struct place *other);

/* How the broker finds what a caller sees: through the sandbox's mounts, or by emulating them. */
struct view {
    bool has_mounts;
    const struct call *(*find_call)(int number);
    long (*handle)(struct request *request, struct place *place, struct place *other);
    long (*locate)(const struct request *request, struct place *place, int folder, const char *path,
                   unsigned how);
    long (*locate_descriptor)(const struct request *request, struct place *place, int fd);
    void (*look_again)(struct place *place);
    void (*on_hosts_change)(void);
    bool (*holds_tree)(const char *path); /* only if emulated: a mount would move with its folder */
    long (*open_for_kernel)(const struct request *request, struct place *place, int flags);
    long (*settle_connect)(uint64_t id, int error);
};

/* mounted.c */
void serve(char **args, int root, int mount_table);

/* serve.c */
extern const struct view *view;
extern struct tree *trees;
extern size_t tree_count;
extern int view_root;
extern long owner_uid, owner_gid; /* the sandbox's user, who stands for the trees' owner */
long hand_over(const struct request *request, int fd, int flags, bool is_program);
long put_descriptor(const struct request *request, int fd, int flags, int number);
const struct call *find_call(int number);
Handler *handler_of(enum action action);
bool respond(uint64_t id, long result);
void await_holder(void);
void take_waiting_calls(void);
_Noreturn void serve_calls(int from, int hosts_changes, short events);

/* caller.c */
long read_memory(const struct request *request, uint64_t address, void *into, size_t size);
long write_memory(const struct request *request, uint64_t address, void *from, size_t size);
long read_text(const struct request *request, uint64_t address, char *into, size_t room);
long callers_descriptor(const struct request *request, int fd);
long callers_root(const struct request *request);
bool has_signal_waiting(pid_t thread);
long act_as_caller(const struct request *request, bool creates);
long act_as_real_caller(const struct request *request);
long create_as_owner(void);
mode_t masked(mode_t mode);

/* resolve.c */
enum { FOLLOW_LINK = 1, ALLOW_EMPTY = 2, WITHIN_START = 4, NO_MAGIC_LINKS = 8, MUST_BE_NEW = 16 };
enum { NO_LINKS = 32, BENEATH_START = 64 }; /* with mounts, the kernel has checked these two */
int open_with(int folder, const char *path, uint64_t flags, uint64_t resolve);
const char *path_of_descriptor(int fd);
bool is_on_writable_mount(int fd);
bool prepend_link(char *path, size_t size, const char *rest, const char *link, size_t length);
const struct tree *tree_holding(const char *path);
long locate(const struct request *request, struct place *place, int folder, const char *path,
            unsigned how);
long locate_first(const struct request *request, struct place *place, unsigned how);
long locate_descriptor(struct place *place, int fd);
void release(struct place *place);

/* rules.c */
enum { GUARDED = 1, SECRET = 2, IN_PACKAGE = 4, IN_GIT = 8, IN_WORKTREE = 16 };
void load_rules(char *text, size_t size);
unsigned classify(const struct tree *tree, const char *path);
bool is_watched_leaf(const char *leaf);
bool is_guarded_inode(const struct stat *facts);
bool is_unlisted(const struct stat *folder, const char *leaf);
bool has_shadows(void);
bool is_shadowed_folder(const struct stat *facts);

/* holder.c; the questions are described in questions.py */
enum question {
    ASK_RULES, ASK_SURVEY, ASK_RECOVER, ASK_READ, ASK_OPEN, ASK_ALTER, ASK_MKDIR, ASK_MKNOD,
    ASK_SYMLINK, ASK_UNLINK, ASK_RMDIR, ASK_RENAME, ASK_LINK, ASK_GIT,
};
enum { PROCEED = 0, DONE = 1, USE_SHADOW = 2 };
/* The holder increments these when something changes, so most calls need no message to it. */
extern const volatile struct counters { uint32_t rules, survey, git, covers; } *counters;
extern int shadows_folder;
void share_counters(int memory);
int connect_to_holder(void);
void update_rules(bool before_write);
long ask(enum question question, struct place *place, const char *other, int flags, mode_t mode);
void finish_with_shadow(void);
void ask_to_recover(void);
unsigned kinds_of(const struct place *place);

/* connecting.c */
extern int guest_channel;
struct stopped_connect;
bool pass_to_guest(struct stopped_connect *stopped, int fd);
void take_connect_result(void);

/* names.c */
long locate_socket_file(const struct request *request, struct place *place, const char *path);
long bind_socket_file(const struct place *place, int fd, const char *name);

/* listing.c */
struct listed {
    uint64_t inode, offset;
    uint16_t length;
    uint8_t type;
    char name[];
};
typedef bool Corrector(int folder, const struct stat *own, struct listed *entry); /* false drops it */
long list_for_caller(const struct request *request, int folder, const struct stat *own, Corrector *keeps);

/* The handlers, most of them in opening.c, names.c, attributes.c and listing.c */
extern bool serves_reads;
Handler handle_open, handle_make, handle_remove, handle_move, handle_bind, handle_attribute,
    handle_access, handle_list, handle_exec, handle_umask, handle_connect;
