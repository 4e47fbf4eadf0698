/* The program that `fumehood policy verify` runs inside a sandbox. It makes one attempt and prints
 * what happened, as lines of "KEY VALUE". The host judges. */
#pragma once

#define LIFETIME 60 /* seconds; no process of a probe lasts longer */

typedef void attempt(char **arguments);
attempt read_text, write_text, create_and_remove, move, make_setuid, fill_folders, fill_and_hold;
attempt show_rights, show_namespaces, search_processes, show_variable, call_kernel, dial, fetch;
attempt use_memory, use_processors, use_processes, flood, linger, leave_daemon, test_lock;
attempt change_metadata, touch_process, send_datagram, connect_indirectly, connect_beside_own, call_unix_sockets;

/* Prints "KEY 0" if the result is not negative, else errno. Gives whether it was a success. */
int tell(const char *key, long result);
