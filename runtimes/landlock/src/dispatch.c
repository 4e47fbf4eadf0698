/* Which handler takes each call, where the broker has no mounts to lean on. */
#include <string.h>

#include "landlock.h"

static Handler *own_handler_of(enum action action) {
    switch (action) {
    case DO_STAT: return handle_stat;
    case DO_STATFS: return handle_statfs;
    case DO_READLINK: return handle_read_link;
    case DO_GETXATTR: case DO_LISTXATTR: return handle_get_xattr;
    case DO_ACCESS: return handle_any_access;
    case DO_GETCWD: return handle_getcwd;
    case DO_CHDIR: case DO_WATCH: return handle_by_kernel;
    case DO_EXEC: return handle_any_exec;
    case DO_LIST: return handle_any_list;
    case DO_PROCESS: return handle_process_call;
    case DO_SOCKET: return handle_socket;
    case DO_SOCKETPAIR: return handle_socket_pair;
    case DO_BIND: return handle_any_bind;
    case DO_LISTEN: return handle_listen;
    case DO_CONNECT: return handle_any_connect;
    case DO_GETSOCKNAME: return handle_socket_name;
    default: return NULL;
    }
}

/* What the kernel would say of a change that the broker does not make. */
static long refusal_of(const struct request *request, const struct place *place) {
    if (!place->tree || !place->tree->writable || (place->object < 0 && *place->name)) {
        bool has_names = request->call->action == DO_RENAME || request->call->action == DO_LINK;
        return has_names && place->tree && place->tree->writable ? -EXDEV : -EROFS;
    }
    if (place->object < 0) { /* the top of a tree, whose name lies in another */
        static char parent[sizeof place->path];
        *strrchr(strcpy(parent, place->path), '/') = '\0';
        return tree_holding(parent)->writable ? -EBUSY : -EROFS;
    }
    if (request->call->action == DO_UNLINK && !(request->call->folder != NONE && request->rest[0])) return -EISDIR;
    return request->call->action != DO_RENAME ? -EINVAL : -EBUSY;
}

static long handle_any(struct request *request, struct place *place, struct place *other) {
    enum action action = request->call->action;
    recall_redirected(request);
    Handler *own = own_handler_of(action);
    long result = (own ? own : handler_of(action))(request, place, other);
    bool is_change = action >= DO_MKDIR && action <= DO_REMOVEXATTR;
    return result == CONTINUE && is_change ? refusal_of(request, place) : result;
}

static void look_again(struct place *place) {
    int object = place->object;
    const struct tree *tree = place->tree;
    place->object = -1;
    look(place, false);
    place->object = object, place->tree = tree;
}

const struct view EMULATED_VIEW = {
    .find_call = find_any_call,
    .handle = handle_any,
    .locate = walk_to,
    .locate_descriptor = walk_to_descriptor,
    .look_again = look_again,
    .on_hosts_change = follow_hosts_moves,
    .holds_tree = holds_tree,
    .open_for_kernel = open_for_kernel,
    .settle_connect = settle_connect,
};
