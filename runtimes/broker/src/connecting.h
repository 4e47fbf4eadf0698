/* What the broker and the guest tell each other of a stopped connect. The guest handles those, but
 * a process can be under one seccomp listener only, so a broker passes them on. */
#pragma once
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

union ip_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct stopped_connect { /* comes with the caller's socket */
    uint64_t id;
    union ip_address to;
};

enum { KERNEL_CONNECTS = -1 };
struct connect_result {
    uint64_t id;
    int64_t error; /* 0, an errno, or KERNEL_CONNECTS */
};

/* How many bytes to read of an address that a caller gave as `length` long. */
static inline size_t address_size(uint32_t length) {
    return length < sizeof(union ip_address) ? length : sizeof(union ip_address);
}

static inline bool is_ip_address(const union ip_address *address, size_t size) {
    if (address->any.sa_family == AF_INET) return size >= sizeof address->v4;
    return address->any.sa_family == AF_INET6 && size >= sizeof address->v6 - sizeof(uint32_t);
}
