/* A seccomp listener's structures and numbers, defined here because older headers lack some. */
#pragma once
#include <stdint.h>
#include <sys/ioctl.h>

struct notification {
    uint64_t id;
    uint32_t thread, flags;
    int32_t number;
    uint32_t architecture;
    uint64_t instruction, arguments[6];
};
struct response { uint64_t id; int64_t value; int32_t error; uint32_t flags; };
struct addition { uint64_t id; uint32_t flags, source, wanted, descriptor_flags; };
#define RECEIVE _IOWR('!', 0, struct notification)
#define RESPOND _IOWR('!', 1, struct response)
#define IS_VALID _IOW('!', 2, uint64_t)
#define ADD_DESCRIPTOR _IOW('!', 3, struct addition)
#define SET_FLAGS _IOW('!', 4, uint64_t)
enum { RESPONSE_CONTINUES = 1, ADD_AT_NUMBER = 1, ADD_AND_RESPOND = 2, WAKE_ON_SAME_CPU = 1 };
