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

/* A descriptor that the event loop watches. */
struct port {
    int fd; /* -1 when closed */
    uint32_t watched;
    enum stream stream;
    bool is_enlarged; /* a pipe that was once full, and so was enlarged */
    struct job *job;
    void (*on_ready)(struct port *);
};

/* A descriptor that the guest writes, with the bytes that wait for it. */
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
    _Atomic uint64_t cpu_us, peak_memory, page_faults; /* of the processes that were reaped */
    _Atomic bool must_wait;                            /* to start, until a hold is over */
    _Atomic int64_t exited_us;                         /* when the first process ended */
};

/* What a scan shows of the processes that a job has lost, and of those that it may lose next. */
struct tally {
    uint64_t ended_faults; /* the page faults of all its processes that have ended */
    uint64_t reaped_peak;  /* the record's `peak_memory` */
    pid_t largest;
    uint64_t largest_memory;
    /* The same for the background jobs of a shell's earlier steps. */
    uint64_t older_ended_faults, older_processes;
};

/* One command, with every process that it starts. */
struct job {
    uint32_t channel;
    struct record *record;
    pid_t reaper;    /* 0 once it has ended */
    bool needs_scan; /* its orphans go to PID 1, so only a scan can find them */
    rlim_t tag, step_tag;
    struct port outlets[3]; /* STDOUT, STDERR, CONTROL */
    struct inlet input, control;
    int terminal, script; /* the terminal's slave side; a shell's next command */
    int64_t credit;
    bool stopping, stopped_early, reported, holds_others;
    int64_t started_us, kill_at;
    int64_t timeout_at; /* a command's deadline, or that of a shell's step */
    uint32_t timeout_grace_ms;
    int timeout_signal;
    int timeout_signals_sent;
    uint32_t overrun_ms;     /* from a step's deadline to the last of those signals */
    struct tally baseline;   /* as of the last scan that came before any new memory kill */
    uint64_t children_hash;  /* of a shell's children, when its last step began */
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

/* The descriptors that a job's first process gets. A persistent shell gets the last four, numbered from its `shell_fd`. */
enum { IN, OUT, ERR, SHELL_CONTROL, SHELL_STATUS, SHELL_SCRIPT, SHELL_TERMINAL, CHILD_FDS };

struct process {
    pid_t pid, parent, group, session;
    pid_t front_group; /* the foreground group of its terminal */
    dev_t terminal;
    char state, name[16];
    uint64_t cpu_us, memory;
    uint64_t faults, reaped_faults; /* its own page faults; those of its ended children */
    struct job *job;
    bool placed, is_dying;
};

/* listeners.c */
bool is_among(const char *word, char **words);
void submit_to_broker(char **also);
void watch_calls(char **wanted);

/* landlocked.c */
extern bool is_landlocked;
void join_landlock(void);
void hear_landlock_broker(void);
bool leave_guests_domain(void);
int enter_folder(const char *path);
_Noreturn void run_script(char **argv);

/* renames.c */
struct notification;
bool take_chown(int listener, const struct notification *call);
void take_rename(int listener, const struct notification *call);
void note_copier(pid_t pid, int status);

/* main.c */
extern uint32_t abilities;
extern pid_t guest_pid; /* 1, but where there are no namespaces */
int64_t now_us(void);
int64_t now_ms(void);
int wait_ms_until(int64_t time);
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
void take_fixed(void *fixed, size_t size, const struct header *header, const char *body);
uint32_t number_in(const struct header *header, const char *body);
void handle_request(const struct header *header, char *body);

/* tunnels.c */
void handle_network_request(const struct header *header, const char *body);

/* spawn.c */
void prepare_spawning(void);
void spawn_job(uint32_t channel, const struct spawn *request, char *strings, size_t size);
void begin_step(struct job *job);

/* reaper.c */
void raise_descriptor_limit(void);
void close_from(int first, int last);
void limit_commands(uint32_t processes);
_Noreturn void become_reaper(struct order *order, char *text, int *fds, int orders);

/* users.c */
void prepare_users(void);
void give_folders(char **args);
bool open_shared_pipe(int *ends, const struct spawn *request);
bool become_user(const struct spawn *request, const char *groups);
bool use_tracing(bool is_used);
bool take_ids_of(pid_t pid);
void take_own_ids(void);
bool exchange_tags(pid_t pid, const struct rlimit *new, struct rlimit *old);

/* memory.c */
void open_memory_events(void);
void report_memory_kills(void);
void take_memory_baseline(void);
void note_step_start(struct job *job);

/* space.c */
void watch_space(const struct space_watch *request, const char *folders, size_t size);
bool restart_space_watch(void); /* says whether the disk is under the floor */
long scratch_type(void);        /* as statfs gives it */
void report_space(void);
int64_t sample_space(void);

/* writers.c */
void report_writes(void);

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
void sample_soon(void);
int64_t run_timers(bool may_send);

/* hold.c */
void join_hold(struct job *job, bool holds_others);
void leave_hold(const struct job *job);

/* timeouts.c */
void set_deadline(struct job *job, int signal, const struct deadline *deadline);
void enforce_deadline(struct job *job);
void end_step(struct job *job);

/* pipes.c */
void open_outlet(struct job *job, enum stream stream, int fd);
void open_inlet(struct job *job, enum stream stream, int fd);
void grant_credit(struct job *job, uint32_t bytes);
void drain_output(struct job *job);
void pause_for_bulk_output(void);
void queue_input(struct inlet *inlet, const char *data, size_t size);
void close_input(struct inlet *inlet);
void close_pipes(struct job *job);

/* processes.c */
extern struct process *processes;
extern size_t process_count;
struct process *find_process(pid_t pid);
void scan_processes(void);
void scan_if_stale(void);
void forget_scan(void);
bool in_current_step(const struct process *process);

/* terminal.c */
void expect_utf8(int terminal);
pid_t foreground_group(const struct job *job);
struct terminal probe_terminal(struct job *job);
