/* Opening terminals, the other devices and FIFOs for a caller, without ever waiting. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "landlock.h"

enum { MAX_TERMINALS = 512, TTY_MAJOR = 5, CURRENT_TTY = 0, TTY_MASTERS = 2, PTS_MAJOR = 136 };

/* The kernel unlinks a terminal's node when its master closes, before another gets its number. */
static struct terminal { unsigned number; int node; } terminals[MAX_TERMINALS];

static bool is_in_use(const struct terminal *terminal) {
    struct stat facts;
    return terminal->node && !fstat(terminal->node, &facts) && facts.st_nlink;
}

bool is_own_terminal(const char *name) {
    char *end;
    unsigned long number = strtoul(name, &end, 10);
    for (int i = 0; end > name && !*end && i < MAX_TERMINALS; i++)
        if (terminals[i].number == number && is_in_use(&terminals[i])) return true;
    return false;
}

static const char *path_of_terminal(unsigned number) {
    static char path[32];
    snprintf(path, sizeof path, "/dev/pts/%u", number);
    return path;
}

static long note_terminal(int master) {
    struct terminal *free = terminals;
    while (is_in_use(free))
        if (++free == terminals + MAX_TERMINALS) return -ENOSPC;
    if (free->node) close(free->node);
    free->node = ioctl(master, TIOCGPTN, &free->number) ? -1 : open(path_of_terminal(free->number), O_PATH);
    return free->node < 0 ? (free->node = 0, -errno) : 0;
}

static long open_callers_terminal(const struct request *request, int flags) {
    struct member caller;
    if (!read_member(request->thread, &caller) || major(caller.terminal) != PTS_MAJOR) return -ENXIO;
    const char *path = path_of_terminal(minor(caller.terminal));
    return is_own_terminal(strrchr(path, '/') + 1) ? result_of(open(path, flags | O_NOCTTY)) : -ENXIO;
}

long open_device(const struct request *request, const struct place *place, int flags) {
    dev_t device = place->facts.st_rdev;
    if (!place->tree || !place->tree->has_devices) return -EACCES;
    long fd = device == makedev(TTY_MAJOR, CURRENT_TTY) ? open_callers_terminal(request, flags)
                                                        : result_of(open_in_view(place, flags));
    if (fd < 0) return fd;
    long result = device == makedev(TTY_MAJOR, TTY_MASTERS) ? note_terminal(fd) : 0;
    return result ? close(fd), result : hand_over(request, fd, flags, false);
}

/* Only `tee` tells a FIFO with no writer from an empty one without taking anything out. */
static bool has_had_writer(int fifo) {
    int ends[2];
    if (poll(&(struct pollfd){fifo, POLLIN, 0}, 1, 0) > 0 || pipe(ends)) return true;
    bool has_writer = tee(fifo, ends[1], 1, SPLICE_F_NONBLOCK);
    close(ends[0]), close(ends[1]);
    return has_writer;
}

long open_fifo(const struct request *request, const struct place *place, int flags) {
    bool waits = !(flags & O_NONBLOCK) && place->tree;
    int fd = *request->kept >= 0 ? *request->kept : open_in_view(place, flags);
    if (fd < 0) return errno == ENXIO && waits ? LATER : -errno;
    *request->kept = fd;
    if (waits && (flags & O_ACCMODE) == O_RDONLY && !has_had_writer(fd)) return LATER;
    *request->kept = -1;
    return hand_over(request, fd, flags, false);
}
