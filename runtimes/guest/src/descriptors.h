/* Passing descriptors over a Unix socket, with a message. */
#pragma once
#include <stdbool.h>
#include <sys/uio.h>

#define MAX_PASSED 3

/* Never waits. */
bool send_descriptors(int peer, struct iovec *parts, int part_count, const int *fds, int count);
/* How many came, of at most MAX_PASSED; -1 if the peer has gone. */
int receive_descriptors(int peer, struct iovec *parts, int part_count, int *fds);
