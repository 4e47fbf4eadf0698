/* The broker of a sandbox that has mounts of its own, where the kernel makes most calls. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "broker.h"
#include "connecting.h"

static long handle(struct request *request, struct place *place, struct place *other) {
    return handler_of(request->call->action)(request, place, other);
}

static long locate_callers(const struct request *request, struct place *place, int number) {
    long fd = callers_descriptor(request, number);
    if (fd < 0) return fd;
    long result = locate_descriptor(place, fd);
    return fcntl(fd, F_GETFL) & O_PATH ? -EBADF : result;
}

static void look_again(struct place *place) {
    fstatat(place->view_folder, place->leaf, &place->facts, AT_SYMLINK_NOFOLLOW);
}

static long open_for_kernel(const struct request *request, struct place *place, int flags) {
    (void)request, (void)place, (void)flags;
    return CONTINUE;
}

static long settle_connect(uint64_t id, int error) {
    (void)id;
    return error == KERNEL_CONNECTS ? CONTINUE : -(long)(uint8_t)error;
}

static const struct view MOUNTED_VIEW = {
    .has_mounts = true,
    .find_call = find_call,
    .handle = handle,
    .locate = locate,
    .locate_descriptor = locate_callers,
    .look_again = look_again,
    .on_hosts_change = ask_to_recover,
    .open_for_kernel = open_for_kernel,
    .settle_connect = settle_connect,
};

/* The arguments are 1 if reads are served too, the sandbox's user's uid and gid, and then each tree's
 * path, context and 1 if writable. */
void serve(char **args, int root, int mount_table) {
    view = &MOUNTED_VIEW, view_root = root;
    serves_reads = *args[0] == '1';
    owner_uid = atol(args[1]), owner_gid = atol(args[2]);
    for (char **word = args + 3; word[0] && word[1] && word[2]; word += 3) {
        if (!(trees = realloc(trees, ++tree_count * sizeof *trees))) _exit(1);
        trees[tree_count - 1] = (struct tree){
            .path = word[0], .context = word[1], .length = strlen(word[0]), .writable = *word[2] == '1'};
    }
    shadows_folder = open(SHADOWS, O_PATH | O_DIRECTORY);
    /* A save on the host lifts the mount that hides a file, which shows in the mount table. */
    serve_calls(connect_to_holder(), serves_reads ? mount_table : -1, POLLPRI);
}
