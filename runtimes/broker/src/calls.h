/* The system calls that the broker is told of, and where each keeps its arguments.
 * The guest builds its seccomp filter from this table, and the broker decodes calls by it. */
#pragma once
#include <stddef.h>
#include <sys/syscall.h>

enum action {
    DO_OPEN, DO_OPEN2, DO_CREAT,
    DO_MKDIR, DO_MKNOD, DO_SYMLINK, DO_UNLINK, DO_RMDIR, DO_RENAME, DO_LINK, DO_BIND,
    DO_CHMOD, DO_CHOWN, DO_UTIMENS, DO_UTIMES, DO_UTIME, DO_TRUNCATE, DO_SETXATTR, DO_REMOVEXATTR,
    DO_ACCESS, DO_LIST, DO_EXEC, DO_UMASK, DO_CONNECT,
    /* Only where there are no namespaces. None of these changes a file. */
    DO_STAT, DO_STATFS, DO_READLINK, DO_GETXATTR, DO_LISTXATTR, DO_GETCWD, DO_CHDIR, DO_WATCH,
    DO_SOCKET, DO_SOCKETPAIR, DO_LISTEN, DO_GETSOCKNAME, DO_PROCESS,
};

enum { NONE = -1, NEVER_FOLLOWS = -2 };

/* Each field after `action` is an argument's index. `rest` is the first of the action's own. */
struct call {
    short number, action, folder, path, rest, at_flags;
};

static const struct call CALLS[] = {
    {SYS_openat, DO_OPEN, 0, 1, 2, NONE},
    {437 /* openat2 */, DO_OPEN2, 0, 1, 2, NONE},
    {SYS_getdents64, DO_LIST, 0, NONE, 1, NONE},
    {SYS_mkdirat, DO_MKDIR, 0, 1, 2, NEVER_FOLLOWS},
    {SYS_mknodat, DO_MKNOD, 0, 1, 2, NEVER_FOLLOWS},
    {SYS_symlinkat, DO_SYMLINK, 1, 2, 0, NEVER_FOLLOWS},
    {SYS_unlinkat, DO_UNLINK, 0, 1, 2, NEVER_FOLLOWS},
    {SYS_renameat, DO_RENAME, 0, 1, 2, NEVER_FOLLOWS},
    {SYS_renameat2, DO_RENAME, 0, 1, 2, NEVER_FOLLOWS},
    {SYS_linkat, DO_LINK, 0, 1, 2, 4},
    {SYS_bind, DO_BIND, 0, NONE, 1, NEVER_FOLLOWS},
    {SYS_fchmod, DO_CHMOD, 0, NONE, 1, NONE},
    {SYS_fchmodat, DO_CHMOD, 0, 1, 2, NONE},
    {452 /* fchmodat2 */, DO_CHMOD, 0, 1, 2, 3},
    {SYS_fchown, DO_CHOWN, 0, NONE, 1, NONE},
    {SYS_fchownat, DO_CHOWN, 0, 1, 2, 4},
    {SYS_utimensat, DO_UTIMENS, 0, 1, 2, 3},
    {SYS_truncate, DO_TRUNCATE, NONE, 0, 1, NONE},
    {SYS_setxattr, DO_SETXATTR, NONE, 0, 1, NONE},
    {SYS_lsetxattr, DO_SETXATTR, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_fsetxattr, DO_SETXATTR, 0, NONE, 1, NONE},
    {SYS_removexattr, DO_REMOVEXATTR, NONE, 0, 1, NONE},
    {SYS_lremovexattr, DO_REMOVEXATTR, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_fremovexattr, DO_REMOVEXATTR, 0, NONE, 1, NONE},
    {SYS_faccessat, DO_ACCESS, 0, 1, 2, NONE},
    {439 /* faccessat2 */, DO_ACCESS, 0, 1, 2, 3},
    {SYS_execve, DO_EXEC, NONE, 0, 1, NONE},
    {SYS_execveat, DO_EXEC, 0, 1, 2, NONE},
    {SYS_umask, DO_UMASK, NONE, NONE, 0, NONE},
    {SYS_connect, DO_CONNECT, 0, NONE, 1, NONE},
#ifdef SYS_open
    {SYS_open, DO_OPEN, NONE, 0, 1, NONE},
    {SYS_creat, DO_CREAT, NONE, 0, 1, NONE},
    {SYS_mkdir, DO_MKDIR, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_mknod, DO_MKNOD, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_symlink, DO_SYMLINK, NONE, 1, 0, NEVER_FOLLOWS},
    {SYS_unlink, DO_UNLINK, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_rmdir, DO_RMDIR, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_rename, DO_RENAME, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_link, DO_LINK, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_chmod, DO_CHMOD, NONE, 0, 1, NONE},
    {SYS_chown, DO_CHOWN, NONE, 0, 1, NONE},
    {SYS_lchown, DO_CHOWN, NONE, 0, 1, NEVER_FOLLOWS},
    {SYS_utime, DO_UTIME, NONE, 0, 1, NONE},
    {SYS_utimes, DO_UTIMES, NONE, 0, 1, NONE},
    {SYS_futimesat, DO_UTIMES, 0, 1, 2, NONE},
    {SYS_access, DO_ACCESS, NONE, 0, 1, NONE},
#endif
};

#define CALL_COUNT (sizeof CALLS / sizeof *CALLS)
