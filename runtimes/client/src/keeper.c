/* Finds a sandbox's keeper, and waits for it unless it is stopped. */

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "client.h"

enum { CHECK_MS = 500 }; /* longer than the brief stops that a tracer such as strace causes */

static bool was_stopped;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Writes the path of `name` in one of the user's XDG folders. False if that is not plain. */
static bool user_path(char *path, const char *xdg, const char *in_home, const char *name) {
    const char *chosen = variable(xdg), *base = chosen ? chosen : variable("HOME");
    if (!base || *base != '/' || strchr(" \t\r\n", base[strlen(base) - 1])) return false;
    return snprintf(path, PATH_MAX, "%s%s/%s", base, chosen ? "" : in_home, name) < PATH_MAX;
}

/* A config file may name another folder than the usual one, so the keeper is to read it. */
static int open_state_folder(struct request *request) {
    char path[PATH_MAX];
    const char *folder = variable("FUMEHOOD_STATE_DIR");
    if (!folder) {
        if (!user_path(path, "XDG_CONFIG_HOME", "/.config", "fumehood/config.toml")) return -1;
        if (!access(path, F_OK)) add_field(request, 'f', path);
        if (!user_path(path, "XDG_STATE_HOME", "/.local/state", "fumehood")) return -1;
        folder = path;
    }
    return *folder == '~' ? -1 : open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool connect_to_keeper(struct request *request, struct keeper *keeper) {
    struct stat status;
    int folder = open_state_folder(request);
    if (folder < 0 || fstat(folder, &status)) return false;
    if (status.st_uid != geteuid() || status.st_mode & 077) return false;

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/names/%.63s", folder,
             request->name);
    struct ucred peer;
    socklen_t size = sizeof peer;
    /* It must not block, because a stopped keeper's backlog may be full. */
    int control = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (control < 0 || connect(control, (struct sockaddr *)&address, sizeof address)) return false;
    if (getsockopt(control, SOL_SOCKET, SO_PEERCRED, &peer, &size)) return false;
    if (isatty(STDIN_FILENO) || isatty(STDERR_FILENO)) add_field(request, 'p', "");
    *keeper = (struct keeper){.control = control, .streams = -1, .pid = peer.pid};
    return peer.uid == geteuid() && peer.pid > 0; /* 0 is a keeper in another container */
}

/* Returns the CPU time that a process has used if it is stopped, or else -1. */
static long stopped_at(pid_t pid) {
    char text[1024], state;
    long user, system;
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0) return -1;
    ssize_t size = read(file, text, sizeof text - 1);
    close(file);
    text[size < 0 ? 0 : size] = '\0';
    const char *fields = strrchr(text, ')');
    const char *format = ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %ld %ld";
    if (!fields || sscanf(fields, format, &state, &user, &system) != 3) return -1;
    return state == 'T' || state == 't' ? user + system : -1;
}

/* False if the keeper stays stopped. */
static bool wait_for(const struct keeper *keeper, int socket, short event) {
    struct pollfd wanted = {.fd = socket, .events = event};
    for (long before = -1, now; !poll(&wanted, 1, CHECK_MS); before = now) {
        now = stopped_at(keeper->pid);
        if ((was_stopped = now >= 0 && now == before)) return false;
    }
    return true;
}

bool keeper_was_stopped(void) { return was_stopped; }

static bool send_all(const struct keeper *keeper, const char *data, size_t size) {
    while (size) {
        ssize_t sent = send(keeper->control, data, size, MSG_NOSIGNAL);
        if (sent >= 0) data += sent, size -= sent;
        else if (errno != EAGAIN || !wait_for(keeper, keeper->control, POLLOUT)) return false;
    }
    return true;
}

/* The request is one message of sandbox/base/rpc/protocol.py. */
bool send_request(const struct keeper *keeper, const struct request *request) {
    struct {
        uint32_t text_size, bytes_size;
        char text[192];
    } head = {.bytes_size = request->size};
    head.text_size = snprintf(head.text, sizeof head.text,
                              "[1,\"%.63s\",\"native_exec\",{\"\\u0000bytes\":[0,%zu]}]",
                              request->name, request->size);
    size_t head_size = sizeof head - sizeof head.text + head.text_size;
    char *whole = malloc(head_size + request->size); /* so that the keeper wakes only once */
    if (!whole) return false;
    memcpy(mempcpy(whole, &head, head_size), request->fields, request->size);
    bool is_sent = send_all(keeper, whole, head_size + request->size);
    free(whole);
    return is_sent;
}

/* Reads exactly `size` bytes. A descriptor that comes with them is the socket for the streams. */
bool receive(struct keeper *keeper, int socket, void *data, size_t size) {
    struct iovec missing = {data, size};
    while (missing.iov_len) {
        _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
        struct msghdr message = {.msg_iov = &missing, .msg_iovlen = 1,
                                 .msg_control = rights, .msg_controllen = sizeof rights};
        ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got < 0 && errno == EAGAIN && wait_for(keeper, socket, POLLIN)) continue;
        if (got <= 0) return false;
        if (message.msg_controllen)
            memcpy(&keeper->streams, CMSG_DATA((struct cmsghdr *)rights), sizeof(int));
        missing.iov_base = (char *)missing.iov_base + got;
        missing.iov_len -= got;
    }
    return true;
}
