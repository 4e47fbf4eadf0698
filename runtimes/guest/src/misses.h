/* A path that a command looked for and missed. misses.py reads these. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The last two are no paths: a call that failed, and a sign that some miss could not be noted. */
enum access { READS, EXECUTES, EXAMINES, WRITES_TO, CALLS_KERNEL, IS_LOST };

struct miss {
    uint64_t last_us; /* when it last happened */
    uint16_t access, error;
    uint16_t found;  /* the length of the part of the path that exists, or the call's number */
    uint16_t length; /* of the path, which is sent without its NUL */
    char path[PATH_MAX];
};
#define MISS_SIZE(of) (offsetof(struct miss, path) + (of)->length)

/* misses.c */
bool follow_path(struct miss *miss, const char *path);
void locate_paths(void);

/* ulimits.c */
_Noreturn void run_with_limits(char **args);
_Noreturn void become_command(char **command);

/* record.c */
_Noreturn void record_misses(char **args);
