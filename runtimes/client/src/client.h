/* The installed `fumehood` command. It runs a plain `exec` through the sandbox's keeper, without
 * starting Python, and becomes Python for everything else.
 *
 * It decides nothing and explains nothing. Whatever is unusual before the command starts leaves
 * the whole command line to Python, and an unusual ending is left to Python to put into words.
 * Once the keeper may have started the command, the command line is never run again.
 *
 * The caller's descriptors stay here. Only a process of the caller's job can read its terminal
 * under job control, and a blocked read or write ends with this process.
 *
 * sandbox/holder/native_exec.py describes the messages. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum { FAILED = 125 }; /* fumehood's own failure, as opposed to a command's */

enum kind {
    INPUT = 0, /* 1 and 2 are the command's stdout and stderr */
    INPUT_FAILED = 3,
    OUTPUT_ENDED = 4,
    STARTED = 5,
    REFUSED = 6,
    ENDED = 7,
    DECLINED = 8,
};

struct header {
    uint32_t kind, size;
};

struct ending {
    int32_t code; /* negative if the ending needs explaining */
    int32_t signal;
};

struct request {
    const char *name;
    char *fields;
    size_t size;
};

struct keeper {
    int control, streams;
    pid_t pid;
};

/* What Python needs to explain an ending. */
struct outcome {
    int64_t pid; /* in the registry; 0 if the keeper never gave one */
    int output_errno;
    bool was_interrupted;
    pid_t stopped_keeper;
};

/* arguments.c */
void add_field(struct request *request, char tag, const char *text);
bool parse_exec(char **words, struct request *request);

/* keeper.c */
bool connect_to_keeper(struct request *request, struct keeper *keeper);
bool send_request(const struct keeper *keeper, const struct request *request);
bool receive(struct keeper *keeper, int socket, void *data, size_t size);
bool keeper_was_stopped(void);

/* relay.c */
void run_command(struct keeper *keeper, const struct request *request);

/* python.c */
_Noreturn void become_python(char **words);
_Noreturn void explain_in_python(struct outcome outcome);
