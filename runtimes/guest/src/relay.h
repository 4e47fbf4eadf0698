/* What main.c and relay.c share. */
#pragma once

void require_pid_1(void);

/* Returns only in a pod's PID 1, once descriptors 0 and 1 are the host's stream. */
void take_pod_role(int argc, char **argv);
