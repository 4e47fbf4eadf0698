/* The launcher carries out a flat list of steps. Every decision was made in Python. */
#pragma once

enum { CAPABILITY_VERSION_3 = 0x20080522 };
enum { STEPS_FD = 3, STATUS_FD = 4 };

/* Reports the current step, `subject` and errno, and exits. */
_Noreturn void fail(const char *subject);
/* The same, under another verb: for a failure that Python has a fallback for. */
_Noreturn void fail_as(const char *verb, const char *subject);
long must(long result, const char *subject);
long number(const char *word);
void write_file(const char *path, int flags, const char *text);
int user_namespace(const char *slot);
int open_path(const char *path);
int clone_tree(int source, long attributes, const char *subject);
void attach(int tree, int target, const char *subject);

/* A step gets its arguments, ended by NULL. They are described in runtimes/launcher.py. */
typedef void Step(char **args);

Step step_owner, step_mkdir, step_file, step_link, step_copy, step_mount, step_bind, step_rebind,
    step_mask, step_seal, step_private, step_stage, step_move, step_detach, step_pivot, step_send;
Step step_own_ids, step_userns, step_enter, step_fork, step_unshare, step_hostname, step_loopback;
Step step_supervise, step_rlimit, step_become, step_seccomp;
Step step_target, step_join, step_serve, step_cover, step_uncover, step_whiteout, step_freeze;
Step step_show, step_landlock;
