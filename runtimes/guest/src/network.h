/* What the guest's network files share. */
#pragma once
#include "../../broker/src/connecting.h"
#include "guest.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

/* ports.c */
struct endpoint endpoint_of(const union ip_address *address);
socklen_t address_of(const struct endpoint *place, bool as_ipv6, union ip_address *address);
void open_listener(uint32_t number, const struct endpoint *place, bool for_lookups);
void close_listener(uint32_t number);
int take_caller(uint32_t number);
void answer_query(const struct endpoint *asker, const char *answer, size_t size);

/* connects.c */
struct notification;
bool can_see_connects(void);
void take_connect(int listener, const struct notification *call);
void take_connects_from(int channel);
void route_connect(uint32_t number, int error, uint16_t port);
void ask_about_loopback(bool asks);
void recall_destination(const struct endpoint *from, struct endpoint *to);

/* listeners.c */
int connect_unwatched(int fd, const union ip_address *address, socklen_t size);
int copy_descriptor(int pidfd, int fd);
