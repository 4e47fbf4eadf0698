/* The opens that a broker with mounts leaves to the kernel: all but those that write a tree. */
#include <unistd.h>

#include "landlock.h"

/* Never waits, and opens nothing but the file that was judged, whatever the host does meanwhile. */
int open_in_view(const struct place *place, int flags) {
    int added = O_NONBLOCK | O_NOCTTY;
    flags &= ~(O_CREAT | O_EXCL | O_NOFOLLOW);
    int fd = place->tree ? openat(place->view_folder, place->view_leaf, flags | added | O_NOFOLLOW)
                         : open(path_of_descriptor(place->object), flags | added);
    struct stat facts;
    if (fd < 0) return -1;
    if (!fstat(fd, &facts) && !((facts.st_mode ^ place->facts.st_mode) & S_IFMT) && !fcntl(fd, F_SETFL, flags))
        return fd;
    close(fd);
    errno = EPERM;
    return -1;
}

static long check_access(const struct request *request, const struct place *place, int flags) {
    int wanted = ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) | (flags & (O_ACCMODE | O_TRUNC) ? W_OK : 0);
    if (!place->tree) return S_ISDIR(place->facts.st_mode) || wanted & ~place->access ? -EACCES : 0;
    if (!S_ISREG(place->facts.st_mode)) return 0;
    bool is_public = place->facts.st_mode & S_IROTH && !(wanted & W_OK);
    if (is_of_process(place)) return is_public || may_look_into(request, place) ? 0 : -EACCES;
    if (wanted & W_OK) return -EROFS;
    return is_public || !place->tree->is_proc ? 0 : -EACCES; /* uid 0 needs no capability for those */
}

static long open_existing(const struct request *request, const struct place *place, int flags) {
    mode_t mode = place->facts.st_mode;
    if (flags & O_DIRECTORY && !S_ISDIR(mode)) return -ENOTDIR;
    if ((flags & O_TMPFILE) == O_TMPFILE) return -EROFS;
    if (S_ISDIR(mode) && flags & (O_ACCMODE | O_CREAT | O_TRUNC)) return -EISDIR;
    long result = check_access(request, place, flags);
    if (result) return result;
    switch (mode & S_IFMT) {
    case S_IFLNK: return -ELOOP;
    case S_IFSOCK: return -ENXIO;
    case S_IFBLK: return -EACCES;
    case S_IFCHR: return open_device(request, place, flags);
    case S_IFIFO: return open_fifo(request, place, flags);
    }
    int fd = open_in_view(place, flags);
    return fd < 0 ? -errno : hand_over(request, fd, flags, flags & O_ACCMODE);
}

/* No process can be given an O_PATH descriptor. One that can read does all that it would. */
static long open_path_only(const struct request *request, const struct place *place, int flags) {
    mode_t mode = place->facts.st_mode;
    if (flags & O_DIRECTORY && !S_ISDIR(mode)) return -ENOTDIR;
    long result = S_ISDIR(mode) ? open_existing(request, place, flags & O_CLOEXEC) : -EACCES;
    if (result != -EACCES) return result;
    if (request->call->action == DO_OPEN) return leave_to_kernel(request, place);
    /* openat2 has its flags in memory, where the caller could change them. */
    return S_ISREG(mode) ? open_existing(request, place, flags & O_CLOEXEC) : -EOPNOTSUPP;
}

long open_for_kernel(const struct request *request, struct place *place, int flags) {
    if (flags & O_PATH) return place->exists ? open_path_only(request, place, flags) : -ENOENT;
    if (!place->exists) return flags & O_CREAT ? -EROFS : -ENOENT;
    return flags & O_CREAT && flags & O_EXCL ? -EEXIST : open_existing(request, place, flags);
}
