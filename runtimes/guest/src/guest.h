/* What the guest's files share. The guest is mechanism only: the host decides. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "wire.h"

#define NEVER INT64_MAX
#define MAX_ORDER_TEXT (64u << 10) /* a longer command gets a new subreaper */

struct job;

/* A descriptor that the event loop knows. */
struct port {
    int fd; /* -1 when closed */
    uint32_t watched;
    enum stream stream;
    bool is_wide; /* a pipe that was once full, and so was enlarged */
    struct job *job;
    void (*on_ready)(struct port *);
};

struct inlet {
    struct port port;
    char *queued;
    size_t length;
    bool closing;
};

/* Written by a job's subreaper, read by PID 1. Memory, unlike a pipe, is still there to read
 * when the subreaper is killed, and a command loses the mapping when it calls exec. */
struct record {
    _Atomic pid_t first_pid;
    _Atomic int wait_status, start_errno;
    _Atomic bool exited, emptied; /* the first process has ended; so have all the others */
    _Atomic uint64_t cpu_us, peak_memory;
};

/* One command, with every process that it starts. */
struct job {
    uint32_t channel;
    struct record *record;
    pid_t reaper;  /* 0 once it has ended */
    bool untended; /* its orphans go to PID 1, so only a scan can find them */
    rlim_t tag, step_tag;
    struct port outlets[3]; /* STDOUT, STDERR, CONTROL */
    struct inlet input, control;
    int terminal, script; /* the terminal's slave side; a shell's next command */
    int64_t credit;
    bool stopping, stopped_early, reported;
    int64_t kill_at;
    uint64_t peak_memory;
    struct usage live; /* as of the last scan */
};

/* What a subreaper needs to start a job. */
struct order {
    struct spawn request;
    uint32_t channel;
    struct record *record;
    rlim_t tag;
    size_t text_size;
};

/* A job's own ends. A persistent shell gets the last four, numbered from its `shell_fd`. */
enum { IN, OUT, ERR, SHELL_CONTROL, SHELL_STATUS, SHELL_SCRIPT, SHELL_TERMINAL, CHILD_FDS };

struct process {
    pid_t pid, parent, group, session;
    char state, name[16];
    uint64_t cpu_us, memory;
    struct job *job;
    bool placed;
};

/* brokered.c */
void submit_to_broker(char **also);

/* main.c */
extern uint32_t abilities;
int64_t now_ms(void);
_Noreturn void die(const char *what);
void watch(struct port *port, uint32_t events);
void close_port(struct port *port);
ssize_t read_file(char *buffer, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* frames.c */
extern int64_t heartbeat_ms, last_heard;
void send_frame(enum event kind, uint16_t detail, uint32_t channel, const void *body, size_t size);
ssize_t send_output(const struct port *port, size_t most);
void read_requests(struct port *port);

/* requests.c */
uint32_t number_in(const struct header *header, const char *body);
void handle_request(const struct header *header, char *body);

/* tunnels.c */
void handle_tunnel_request(const struct header *header, const char *body);

/* spawn.c */
void prepare_spawning(void);
void spawn_job(uint32_t channel, const struct spawn *request, char *strings, size_t size);
void begin_step(struct job *job);

/* reaper.c */
void take_all_descriptors(void);
void limit_commands(uint32_t processes);
_Noreturn void become_reaper(struct order *order, char *text, int *fds, int orders);

/* memory.c */
extern bool counts_memory_kills;
void report_memory_kills(void);

/* files.c */
_Noreturn void run_file_operation(const char *folder, char **argv);

/* jobs.c */
extern struct job *jobs[MAX_CHANNELS];
extern uint32_t channel_count;
struct job *new_job(uint32_t channel);
void add_usage(struct record *record, const struct rusage *used);
void settle(struct job *job);
void reap_children(struct port *port);
void signal_job(struct job *job, int signal, enum target target);
void stop_job(struct job *job, int signal, uint32_t grace_ms);
void await_first_process(const struct job *job);
struct usage measure_job(const struct job *job);
int64_t run_timers(void);

/* pipes.c */
void open_outlet(struct job *job, enum stream stream, int fd);
void open_inlet(struct job *job, enum stream stream, int fd);
void grant_credit(struct job *job, uint32_t bytes);
void drain_output(struct job *job);
void let_floods_gather(void);
void queue_input(struct inlet *inlet, const char *data, size_t size);
void close_input(struct inlet *inlet);
void close_pipes(struct job *job);

/* processes.c */
extern struct process *processes;
extern size_t process_count;
void scan_processes(void);
void scan_if_stale(void);
void forget_scan(void);
bool in_current_step(const struct process *process);

/* terminal.c */
void expect_utf8(int terminal);
pid_t foreground_group(const struct job *job);
struct terminal probe_terminal(struct job *job);
