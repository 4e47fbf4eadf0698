/* The layer tool does the file work that needs a user namespace's rights, or C's speed. It answers
 * requests on descriptors 0 and 1, a Unix socket; runtimes/layers/tool.py is the other end.
 *
 * Every tree may be hostile, and may change meanwhile. So each path is relative to a descriptor
 * that came with the request, and is resolved through no link and no mount point. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_PATH_BYTES = 1 << 16, MAX_REPLY_BYTES = 1 << 30 };
enum { IS_UPPER = 1, IS_LIVE = 2, MAY_LINK = 4 };
/* Failures that errno has no number for. */
enum { NO_MARKS = 1000, TOO_LONG, TOO_MANY };

typedef struct {
    char *bytes;
    size_t length, capacity;
} Buffer;

typedef struct {
    uint32_t flags;
    int top, source; /* the descriptors that came with it, or -1 */
    char *body, *end;
} Request;

extern Buffer reply;
extern int reply_descriptor;

/* Replies with errno and `subject`, and exits. */
_Noreturn void fail(const char *subject);
long must(long result, const char *subject);
void append(Buffer *buffer, const void *bytes, size_t length);
/* Returns the string at the front of the request's body, and steps over it. */
char *take_string(Request *request);
void exit_if_abandoned(void);

/* Remembers the last folder, since paths come sorted. */
typedef struct {
    int top, folder;
    Buffer path;
} Cursor;

int open_beneath(int folder, const char *path, int flags);
/* Returns the folder that holds `path`, which the cursor owns, or -1. "" is "." in the top. */
int seek_parent(Cursor *cursor, const char *path, const char **name);
int open_at_cursor(Cursor *cursor, const char *path, int flags);
void close_cursor(Cursor *cursor);

typedef struct {
    bool (*skips)(void);                                  /* optional */
    void (*file)(int parent, const char *name);           /* anything but a folder */
    void (*folder)(int parent, const char *name, int fd); /* if fd is -1, errno says why */
    void (*leave)(int parent, const char *name);          /* optional; after a folder's contents */
    void (*names)(int fd, Buffer *names);                 /* optional; in place of read_names */
    void (*before_folder)(int parent, const char *name); /* or before what may be one */
} Visitor;

/* The path being visited, with NUL between its names. */
extern Buffer walked;
/* Appends a d_type, a name and a NUL for each entry. */
void read_names(int fd, Buffer *names);
void walk(int parent, const char *name, const Visitor *visitor);

typedef void Operation(Request *request);
Operation list_tree, describe_paths, build_tree, remove_tree, measure_tree;
