/* The frames between host and guest. wire.py holds the same table; numbers are little-endian. */
#pragma once
#include <stdint.h>

#define MAX_REQUEST (4u << 20) /* above the kernel's own limit on arguments and environment */
#define MAX_OUTPUT (512u << 10)
#define MAX_CHANNELS 8192u
#define OUTPUT_WINDOW (4u << 20) /* bytes that a channel may send ahead of the host's credit */
#define INPUT_WINDOW (1u << 20)
#define MAX_SUSPECTS 64u
#define MAX_TUNNELS 512u
#define TUNNEL_WINDOW (256u << 10) /* each way */
#define MAX_LISTENERS 1024u
#define MAX_QUERY 1232u  /* the bytes of a name lookup; a real one has under 300 */
#define QUERY_WINDOW 64u /* lookups that may wait for their answers */

struct header {
    uint32_t length;
    uint16_t kind;
    uint16_t detail; /* a stream, a signal, an errno or a flag */
    uint32_t channel;
};

enum request {
    HELLO = 1, PING, SPAWN, INPUT, CLOSE_INPUT, CREDIT, SIGNAL, STOP, MEASURE,
    RESIZE, PROBE, BEGIN_STEP, DEADLINE, WATCH_SPACE, SURVEY_WRITES,
    LISTEN = 32, ACCEPT, DIAL, SEND, WIDEN, FINISH, HANG_UP, /* these number tunnels, not jobs */
    UNLISTEN, ANSWER, ROUTE, WATCH_LOOPBACK,
};
enum event {
    READY = 64, OUTPUT, INPUT_TAKEN, EXITED, GONE, USAGE, TERMINAL, MEMORY_KILLS, STEP_TIMED_OUT,
    SPACE, WRITES,
    LISTENING = 96, CALLING, CONNECTED, RECEIVED, SENT, FINISHED, FAILED, HUNG_UP, /* likewise */
    QUERY, CONNECTING,
};

enum dialling { OVER_IPV4, OVER_IPV6, AS_PEER }; /* the detail of DIAL */

/* CONTROL is a shell's command pipe going in, and its status pipe coming out. */
enum stream { STDIN, STDOUT, STDERR, CONTROL, SCRIPT };

struct hello { /* followed by PATH */
    uint32_t heartbeat_ms;
    uint32_t process_limit;
    uint32_t first_cpu, cpu_count; /* the CPUs to keep to; a count of 0 means all */
};

enum { HAS_SUBREAPERS = 1, HAS_TAGS = 2, SEES_SYSCALLS = 4, COUNTS_MEMORY_KILLS = 8, DIVERTS = 16 };
struct ready { /* followed by the shell's path */
    char build_id[16];
    uint32_t abilities;
};

/* With KEEPS_RIGHTS, what a file operation makes is the user's, but it may do all that root may. */
enum {
    WITH_STDIN = 1, WITH_TERMINAL = 2, FILE_OPERATION = 4,
    AS_USER = 8, KEEPS_RIGHTS = 16, HOLDS_OTHERS = 32,
};
/* Followed by the groups, and then the folder, arguments and variables, each ending in NUL. */
struct spawn {
    uint16_t flags;
    uint16_t shell_fd; /* not 0 for a persistent shell: the first of its four descriptors */
    uint16_t rows, columns;
    uint32_t argc, envc;
    uint32_t uid, gid, group_count;
};

struct deadline { /* of a command, or of a shell's step; the detail is the first signal to send */
    uint64_t after_ms; /* 0 for none */
    uint64_t grace_ms;
};

enum target { WHOLE_TREE, FOREGROUND, CURRENT_STEP, FIRST_PROCESS };

struct usage {
    uint64_t cpu_us, memory, peak_memory;
    uint64_t processes;
};

enum { WAS_STOPPED = 1, HAS_LEFTOVERS = 2, TIMED_OUT = 4 };
struct exited {
    uint32_t wait_status;
    uint16_t flags;
    uint16_t start_errno; /* not 0 if there was no room to start the command at all */
    uint64_t duration_us;
    struct usage usage;
};

/* MEMORY_KILLS has a 64-bit count, and then these: the jobs that have just lost a process. */
struct suspect {
    uint32_t channel;
    uint32_t in_older_step; /* the process was a background job of a shell's earlier step */
    uint64_t seen;          /* the size of a lost process, where one was measured */
    uint64_t touched;       /* the page faults of all the lost processes, in bytes */
};

/* The first is followed by a folder on disk, or none, and the folders in memory. Each ends in NUL. */
struct space_watch {
    uint64_t room;  /* a survey is due when the disk's free space has moved by this many bytes, */
    uint64_t slack; /* or by this many, if it is under the floor or the last survey is stale */
    uint64_t stale_ms, bytes_per_file;
    uint64_t floor_bytes, floor_files, floor_share; /* at most 1/floor_share of the disk */
};
enum { SURVEY_IS_DUE = 1, MEMORY_IS_FULL = 2 }; /* the detail of SPACE, sent when it changes */

/* WRITES has the 64-bit size of the deleted files that are open, and then these, by channel. Its
 * detail says whether the disk is under the floor. Each figure is of the job's live processes. */
struct job_writes {
    uint64_t written;
    uint64_t open_bytes; /* the size of the files in scratch that they have open for writing */
    uint64_t activity;   /* changes whenever they run */
};

enum {
    IS_GUESS = 1, READER_BLOCKED = 2, INPUT_UNREAD = 4, SHELL_IN_FRONT = 8,
    ECHOES = 16, READS_LINES = 32, ALL_ASLEEP = 64, NO_JOB_CONTROL = 128,
};
struct terminal {
    uint64_t facts;
    uint64_t reader_stack; /* the stack pointer, when the blocked reader is the first process */
};

/* LISTEN has one, and a listener's number as its channel; CALLING has the one that the caller asked
 * for. QUERY and ANSWER have the asker's, and then a DNS message. CONNECTING has a destination, and
 * its detail says whether the socket blocks. ROUTE answers that on the same channel: with an errno
 * as its detail, or a port to divert the connection to, or neither to leave it to the kernel. */
struct endpoint {
    uint8_t address[16]; /* IPv4 is mapped into IPv6 */
    uint16_t port;
};

/* In a file operation's stream: followed by a name, a link's target and perhaps `size` bytes. */
struct entry {
    uint64_t size, inode;
    int64_t modified_ns, changed_ns;
    uint16_t mode;
    uint16_t error; /* why its content could not be read */
    uint16_t name_length, link_length;
};
