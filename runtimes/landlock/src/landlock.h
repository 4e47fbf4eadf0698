/* A sandbox with no namespaces. Its broker stands in for them: it is told of every call that takes
 * a path, an address or a process id, looks that up in tables of its own, and makes the call.
 *
 *   init      a subreaper, which kills all that is left once the broker has ended
 *   broker    in a Landlock domain that has only what the sandbox is shown
 *   guest     in a domain inside that, which can only read and run files, and under the listener
 *   commands  each in a domain inside the guest's, so that none can trace the guest
 *
 * Invariants:
 * - The broker opens only what lies below a tree's top, through no link.
 * - A call goes back to the kernel only if it was judged by its registers alone, or if nobody else
 *   can make it: chdir, exec, inotify_add_watch, and an O_PATH open of a link or a special file.
 *   A caller that swaps the path of one of those gets no content that Landlock keeps from it.
 * - Every socket is made by the broker, and none can name an address but through it. */
#pragma once
#include <sys/socket.h>

#include "../../broker/src/broker.h"
#include "../../broker/src/connecting.h"

#define GUEST_CHANNEL_FD 3

/* start.c */
extern pid_t guest_pid;
extern int guest_program;
extern bool is_network_open, signs_segments;

/* domains.c */
void confine_broker(int abi);
void confine_guest(int abi);

/* filter.c */
const struct call *find_any_call(int number);
int install_listener(void);

/* dispatch.c */
extern const struct view EMULATED_VIEW;

/* trees.c. The root's path is "", and no path ends in a slash. */
extern int site_folder;
void add_tree(char **words);
void open_site(const char *path);
void read_covers_from(int log);
void change_cover(char verb, const char *target, const char *source);
void update_covers(void);
bool holds_tree(const char *path);
long look(struct place *place, bool only_reads);
bool path_inside(char *path);

/* hidden.c */
extern int hidden_events;
void follow_hidden(const char *path, const char *source);
void follow_hosts_moves(void);

/* walk.c */
long walk_to(const struct request *request, struct place *place, int folder, const char *path,
             unsigned how);
long walk_to_descriptor(const struct request *request, struct place *place, int fd);
long folder_of_caller(const struct request *request, int fd, char *into);
const char *link_of_caller(const struct request *request, int fd);
int access_of_link(int folder, const char *link);

/* procfs.c */
long check_process_path(const char *name);
bool runs_guest(pid_t pid);
bool is_of_process(const struct place *place);
bool may_look_into(const struct request *request, const struct place *place);
long read_link(const struct request *request, const struct place *place, char *into);
long descriptor_field(const struct request *request, int fd, const char *label);

/* devices.c */
long open_device(const struct request *request, const struct place *place, int flags);
bool is_own_terminal(const char *name);
long open_fifo(const struct request *request, const struct place *place, int flags);

/* opens.c */
int open_in_view(const struct place *place, int flags);
long open_for_kernel(const struct request *request, struct place *place, int flags);

/* redirect.c */
void recall_redirected(struct request *request);
bool kernel_finds(const struct request *request, const char *path, const struct stat *facts);
long redirect(const struct request *request, long (*make_path)(const struct request *, const void *, char *),
              const void *subject);
long leave_to_kernel(const struct request *request, const struct place *place);

/* members.c */
struct member { pid_t pid, parent, group; int terminal; };
void mark_members(void);
char *read_of_process(pid_t pid, const char *name); /* only its start */
bool read_member(pid_t pid, struct member *member);
bool is_inside(pid_t pid);
pid_t process_of(pid_t thread);
void each_marked(void (*visit)(pid_t, void *), void *context);

/* sockets.c */
struct own_socket { ino_t inode; int fd, family, type; };
long find_socket(const struct request *request, struct own_socket **found);
long renew_socket(const struct request *request, struct own_socket *own);
void let_go(struct own_socket *own);
void close_copy(ino_t inode);
void forget_closed_sockets(void);
bool is_still_open(ino_t inode);

/* ports.c */
long bind_port(struct own_socket *own, const union ip_address *given);
bool lead_to_own_port(union ip_address *to);
bool is_loopback_or_any(const union ip_address *address);
long remember_name(ino_t inode, const void *address, socklen_t size, uint16_t real_port);
bool has_name(ino_t inode);
void forget_closed_names(void);

/* addresses.c */
long settle_connect(uint64_t id, int error);

Handler handle_stat, handle_statfs, handle_read_link, handle_get_xattr, handle_any_access,
    handle_getcwd, handle_by_kernel, handle_any_exec, handle_any_list, handle_process_call,
    handle_socket, handle_socket_pair, handle_any_bind, handle_listen, handle_any_connect,
    handle_socket_name;
