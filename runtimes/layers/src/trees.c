/* Removes and measures the tree that the request's body names. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tool.h"

/* A process that was killed a moment ago may still add a file. */
enum { REMOVAL_PASSES = 8 };

static struct { uint64_t bytes, files; } total;
static int removal_error;

static void count(const struct stat *facts) {
    /* Each name of a file counts its share, which needs no table of inodes. */
    uint64_t names = S_ISDIR(facts->st_mode) || !facts->st_nlink ? 1 : facts->st_nlink;
    total.bytes += (facts->st_blocks * 512 + names - 1) / names;
    total.files++;
}

static void count_file(int parent, const char *name) {
    struct stat facts;
    if (!fstatat(parent, name, &facts, AT_SYMLINK_NOFOLLOW)) count(&facts);
}

static void count_folder(int parent, const char *name, int fd) {
    if (fd >= 0 || errno != EXDEV) count_file(parent, name);
}

void measure_tree(Request *request) {
    total.bytes = total.files = 0;
    walk(request->top, request->body, &(Visitor){.file = count_file, .folder = count_folder});
    if (total.files) total.files--; /* the top itself */
    append(&reply, &total, sizeof total);
}

static void remove_name(int parent, const char *name, int flags) {
    if (unlinkat(parent, name, flags) && errno != ENOENT && !removal_error) removal_error = errno;
}

static void remove_file(int parent, const char *name) { remove_name(parent, name, 0); }

static void remove_folder(int parent, const char *name) { remove_name(parent, name, AT_REMOVEDIR); }

static void remove_if_closed(int parent, const char *name, int fd) {
    if (fd < 0) remove_folder(parent, name);
}

/* Where namespaces are refused, the tool has no more rights than the folder's owner. */
static void open_up(int parent, const char *name) {
    char path[32];
    struct stat facts;
    int folder = open_beneath(parent, name, O_PATH | O_DIRECTORY);
    snprintf(path, sizeof path, "/proc/self/fd/%d", folder);
    if (!fstat(folder, &facts) && ~facts.st_mode & S_IRWXU) chmod(path, S_IRWXU);
    close(folder);
}

void remove_tree(Request *request) {
    Visitor visitor = {.file = remove_file, .folder = remove_if_closed, .leave = remove_folder,
                       .before_folder = open_up};
    for (int pass = 0; pass < REMOVAL_PASSES; pass++) {
        removal_error = 0;
        walk(request->top, request->body, &visitor);
        if (!removal_error) return;
    }
    errno = removal_error;
    fail("");
}
