/* Acting on files with another process's rights. The broker and the guest both do. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { SET_GROUPS = 1 << 6, SET_USER = 1 << 7, CHANGE_ROOT = 1 << 18, TRACE = 1 << 19 }; /* capabilities */

uint32_t permitted_capabilities(void);

/* `status` is the text of /proc/PID/status. Gives what follows `label` there, or NULL. */
char *status_field(char *status, const char *label);

/* Takes on that process's file system ids, groups and capabilities, and keeps `extra` ones. */
bool take_credentials(char *status, uint32_t extra);

/* After take_credentials: changes to what the kernel would use for the caller's `access`. */
bool take_real_ids(char *status, uint32_t extra);

/* After take_credentials: if those are root's, what is made from now on gets this owner. */
bool create_as(long user, long group);
