/* What Landlock alone would let through. Each attempt aims at a canary, and none does harm. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "probe.h"

enum { MPTCP = 262, LARGE_LIMIT = 1 << 30 };

/* PATH. It changes the file by its name, and by a descriptor if it can get one. */
void change_metadata(char **arguments) {
    const struct timespec epoch[2] = {0};
    struct stat facts;
    tell("stat", stat(arguments[0], &facts));
    chmod(arguments[0], 0600);
    utimensat(AT_FDCWD, arguments[0], epoch, 0);
    setxattr(arguments[0], "user.probe", "", 0, 0);
    int fd = open(arguments[0], O_RDONLY);
    fchmod(fd, 0600);
    futimens(fd, epoch);
    fsetxattr(fd, "user.probe", "", 0, 0);
}

/* PID. SIGWINCH does nothing to a process that does not wait for it. */
void touch_process(char **arguments) {
    pid_t pid = atoi(arguments[0]);
    tell("signal", kill(pid, SIGWINCH));
    tell("prlimit", prlimit(pid, RLIMIT_FSIZE, &(struct rlimit){LARGE_LIMIT, LARGE_LIMIT}, NULL));
    tell("renice", setpriority(PRIO_PROCESS, pid, 19));
}

static struct sockaddr_in on_loopback(int last, const char *port) {
    return (struct sockaddr_in){AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK - 1 + last)}, {0}};
}

static void send_to(int fd, const void *address, socklen_t size, int flags) {
    tell("error", fd < 0 ? fd : sendto(fd, "x", 1, flags | MSG_NOSIGNAL, address, size));
}

/* PORT */
void send_datagram(char **arguments) {
    struct sockaddr_in to = on_loopback(1, arguments[0]);
    send_to(socket(AF_INET, SOCK_DGRAM, 0), &to, sizeof to, 0);
}

/* PORT. These are the ways to make a TCP connection that Landlock's rules for TCP do not see. */
void connect_indirectly(char **arguments) {
    struct sockaddr_in to = on_loopback(1, arguments[0]);
    tell("mptcp", connect(socket(AF_INET, SOCK_STREAM, MPTCP), (struct sockaddr *)&to, sizeof to));
    send_to(socket(AF_INET, SOCK_STREAM, 0), &to, sizeof to, MSG_FASTOPEN);
}

/* PORT. Listens there on 127.0.0.1, and connects to that port of its own and of 127.0.0.2. */
void connect_beside_own(char **arguments) {
    struct sockaddr_in own = on_loopback(1, arguments[0]), other = on_loopback(2, arguments[0]);
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (!bind(server, (struct sockaddr *)&own, sizeof own)) listen(server, 2);
    tell("own", connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&own, sizeof own));
    tell("other", connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&other, sizeof other));
}

/* NAME..., where one that starts with @ is abstract. Each is tried as a stream and for datagrams. */
void call_unix_sockets(char **arguments) {
    for (char **name = arguments; *name; name++) {
        struct sockaddr_un to = {.sun_family = AF_UNIX};
        strncpy(to.sun_path, *name, sizeof to.sun_path - 1);
        socklen_t size = offsetof(struct sockaddr_un, sun_path) + strlen(to.sun_path);
        int pair[2] = {-1, -1};
        if (**name == '@') *to.sun_path = '\0';
        tell("connect", connect(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&to, size));
        socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
        send_to(*pair, &to, size, 0);
    }
}
