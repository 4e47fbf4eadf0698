/* The guest's roles in a pod. */
#pragma once

/* main.c */
void require_pid_1(void);

/* relay.c */
void take_pod_role(int argc, char **argv); /* returns once descriptors 0 and 1 are the stream */
void pass_descriptors(int peer, const int *fds, int count);

/* relay_filters.c */
void refuse_fake_input(void);
enum network_access { ANYWHERE, LOOPBACK, NOWHERE };
enum network_access deny_network(int hold);
void answer_socket_call(int notifier);
