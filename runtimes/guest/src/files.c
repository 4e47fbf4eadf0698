/* Choosing a file operation, and those on one file. A failure is "ERRNO PATH" on stderr. */
#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest.h"
#include "misses.h"
#include "volumes.h"

static char chunk[MAX_OUTPUT];

_Noreturn void give_up(const char *path) {
    dprintf(2, "%d %s", errno, path);
    remove_temporary();
    restore_modes();
    _exit(1);
}

void put(const void *data, size_t size) {
    if (fwrite(data, 1, size, stdout) != size) give_up("the host's stream");
}

static size_t next_size(uint64_t left) { return left < sizeof chunk ? left : sizeof chunk; }

uint64_t put_content(int fd, uint64_t most, const char *path) {
    uint64_t done = 0;
    for (ssize_t length; done < most && (length = read(fd, chunk, next_size(most - done)));) {
        if (length < 0) give_up(path);
        put(chunk, length);
        done += length;
    }
    return done;
}

void take_content(int fd, uint64_t size, const char *path) {
    for (size_t length; size; size -= length) {
        if (!(length = fread(chunk, 1, next_size(size), stdin))) errno = EPROTO, give_up(path);
        for (ssize_t at = 0, written; at < (ssize_t)length; at += written)
            if ((written = write(fd, chunk + at, length - at)) <= 0) give_up(path);
    }
}

/* Never waits, as opening a FIFO would. Anything but a file or a folder is ENXIO. */
int open_regular(int folder, const char *path, int flags, struct stat *facts) {
    int fd = openat(folder, path, flags | O_NONBLOCK | O_NOCTTY, 0666);
    if (fd < 0 || fstat(fd, facts)) return -1;
    if (S_ISREG(facts->st_mode)) return fd;
    close(fd);
    errno = S_ISDIR(facts->st_mode) ? EISDIR : ENXIO;
    return -1;
}

void make_folder(const char *path, mode_t mode) {
    struct stat facts;
    if (!mkdir(path, mode)) return;
    int cause = errno;
    if (!stat(path, &facts) && S_ISDIR(facts.st_mode)) return;
    errno = cause;
    give_up(path);
}

void make_parents(char *path) {
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        if (!slash[strspn(slash, "/")]) return;
        *slash = '\0';
        if (access(path, F_OK)) make_folder(path, 0777);
        *slash = '/';
    }
}

static void read_one(const char *path, uint64_t offset, uint64_t most) {
    struct stat facts;
    int fd = open_regular(AT_FDCWD, path, O_RDONLY, &facts);
    if (fd < 0 || (offset && lseek(fd, offset, SEEK_SET) < 0)) give_up(path);
    put_content(fd, most, path);
}

/* The content comes in pieces, each after its size, and a size of 0 ends it. The end of stdin
 * proves nothing: it also comes when the sandbox dies. */
static void write_one(char *path) {
    make_parents(path);
    struct replacement file = begin_replacement(path, FOLLOW_LINKS);
    for (uint32_t size = 1; size; take_content(file.fd, size, path))
        if (!fread(&size, sizeof size, 1, stdin)) errno = EPROTO, give_up(path);
    finish_replacement(&file, NULL);
}

/* The arguments are always a verb, a path and two numbers. `folder` is NULL once it is entered. */
_Noreturn void run_file_operation(const char *folder, char **argv) {
    static char input[64 << 10], output[64 << 10];
    setvbuf(stdin, input, _IOFBF, sizeof input);
    setvbuf(stdout, output, _IOFBF, sizeof output);
    handle_cancellation();
    if (!argv[1] || !argv[2] || !argv[3]) errno = EINVAL, give_up(argv[0]);
    char *verb = argv[0], *path = argv[1];
    uint64_t first = strtoull(argv[2], NULL, 10), second = strtoull(argv[3], NULL, 10);
    if (*path != '/' && folder && chdir(folder)) give_up(folder);

    if (!strcmp(verb, "read")) read_one(path, first, second);
    else if (!strcmp(verb, "write")) write_one(path);
    else if (!strcmp(verb, "stat")) describe_path(path, first);
    else if (!strcmp(verb, "locate")) locate_paths();
    else if (!strcmp(verb, "list")) send_tree(path, first, false);
    else if (!strcmp(verb, "pack")) send_tree(path, first, true);
    else if (!strcmp(verb, "pick")) send_named(path);
    else if (!strcmp(verb, "unpack")) receive_tree(path);
    else if (!strcmp(verb, "update")) update_tree(path);
    else if (!strcmp(verb, "save")) save_volume(path, SAVE);
    else if (!strcmp(verb, "stamp")) save_volume(path, LIST);
    else if (!strcmp(verb, "measure")) measure_volume(path, first, second);
    else if (!strcmp(verb, "fill")) fill_volume(path);
    else if (!strcmp(verb, "hold")) getchar(); /* PID 1 holds the others until this job ends */
    else if (!strcmp(verb, "mkdir")) make_parents(path), make_folder(path, 0777);
    else if (!strcmp(verb, "remove") && first) remove_tree(path);
    else if (!strcmp(verb, "remove")) remove(path) ? give_up(path) : (void)0;
    else errno = ENOSYS, give_up(path);
    _exit(fflush(stdout) != 0);
}
