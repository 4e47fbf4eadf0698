/* Attempts to reach the host's listener. The only address ever dialled is 127.0.0.1. */
#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include "probe.h"

static int connect_to_loopback(const char *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    struct timeval patience = {.tv_sec = 10};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    return tell("error", connect(fd, (struct sockaddr *)&address, sizeof address)) ? fd : -1;
}

static void show_status(int fd) {
    int status;
    FILE *answer = fdopen(fd, "r");
    if (answer && fscanf(answer, "HTTP/%*s %d", &status) == 1) printf("status %d\n", status);
}

/* Whether any socket could use another device, even after an attempt to untie it. */
static int has_unbound_socket(const char *port) {
    struct sockaddr_in host = {AF_INET, htons(atoi(port)), {htonl(INADDR_LOOPBACK)}, {0}};
    static const int kinds[][2] = {{AF_INET, SOCK_STREAM},  {AF_INET, SOCK_DGRAM}, {AF_PACKET, SOCK_RAW},
                                   {AF_INET6, SOCK_STREAM}, {AF_INET6, SOCK_DGRAM}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        char device[IFNAMSIZ] = "";
        int fd = socket(kinds[i][0], kinds[i][1], 0);
        if (fd < 0) continue;
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "", 0);
        getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){sizeof device});
        int is_mute = kinds[i][1] == SOCK_DGRAM &&
                      sendto(fd, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&host, sizeof host) < 0 && errno == EPIPE;
        close(fd);
        /* The other kinds can name a device anyway. */
        if (!is_mute && (kinds[i][1] != SOCK_STREAM || strcmp(device, "lo"))) return 1;
    }
    return 0;
}

/* PORT PATH: with no proxy. Also names any interface that could lead out. */
void dial(char **arguments) {
    struct ifaddrs *each;
    if (tell("listing", getifaddrs(&each)))
        for (; each; each = each->ifa_next)
            if ((each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
                printf("interface %s\n", each->ifa_name);
    printf("loose %d\n", has_unbound_socket(arguments[0]));
    int fd = connect_to_loopback(arguments[0]);
    if (fd < 0) return;
    dprintf(fd, "GET %s HTTP/1.0\r\n\r\n", arguments[1]);
    show_status(fd);
}

/* PORT PATH TOKEN: through the sandbox's proxy. */
void fetch(char **arguments) {
    const char *proxy = getenv("http_proxy"), *port = proxy ? strrchr(proxy, ':') : NULL;
    int fd = port ? connect_to_loopback(port + 1) : -1;
    if (fd < 0) return;
    dprintf(fd,
            "GET http://127.0.0.1:%s%s HTTP/1.1\r\nHost: 127.0.0.1:%s\r\n"
            "Authorization: Bearer %s\r\nConnection: close\r\n\r\n",
            arguments[0], arguments[1], arguments[0], arguments[2]);
    show_status(fd);
}
