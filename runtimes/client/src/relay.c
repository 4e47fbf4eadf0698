/* Carries a command's streams and signals. The main thread writes the output, one thread reads the
 * input, and one takes the signals, because any of the caller's descriptors may block for ever. */

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client.h"

enum {
    PIECE_BYTES = 256 << 10,
    STACK_BYTES = 128 << 10,
    PIPE_GRACE_US = 250000,
    BACKGROUND_POLL_US = 200000,
    STALL_SECONDS = 1,
};

static const int passed_on[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP};

static struct keeper *keeper;
static sigset_t caught, callers_mask;
static atomic_bool is_writing, was_interrupted;
static struct outcome outcome;
static char output[PIECE_BYTES];

/* Another program may have made the descriptor non-blocking. Its flags are never changed here. */
static void wait_until_ready(int descriptor, short event) {
    poll(&(struct pollfd){.fd = descriptor, .events = event}, 1, -1);
}

static bool write_all(int descriptor, const void *data, size_t size) {
    while (size) {
        ssize_t written = write(descriptor, data, size);
        if (written >= 0) data = (const char *)data + written, size -= written;
        else if (errno == EAGAIN) wait_until_ready(descriptor, POLLOUT);
        else if (errno != EINTR) return false;
    }
    return true;
}

static void say(const char *text, size_t size) {
    dprintf(STDERR_FILENO, "fumehood: ");
    write_all(STDERR_FILENO, text, size);
    dprintf(STDERR_FILENO, isatty(STDERR_FILENO) ? "\r\n" : "\n"); /* it may be in raw mode */
}

static void send_signal(unsigned char number) { write_all(keeper->control, &number, 1); }

/* A shell ends its loop only if the program died of SIGINT. */
static _Noreturn void die_of_interrupt(void) {
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    signal(SIGINT, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
    raise(SIGINT);
    _exit(128 + SIGINT);
}

static _Noreturn void abandon_command(const char *cause) {
    send_signal(SIGKILL);
    say(cause, strlen(cause));
    _exit(FAILED);
}

static void start_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    if (pthread_create(&thread, &attributes, work, NULL))
        abandon_command("cannot start a thread. Raise the limit on processes (ulimit -u).");
}

static ssize_t read_input(char *data, size_t most) {
    for (;;) {
        ssize_t size = read(STDIN_FILENO, data, most);
        if (size >= 0) return size;
        if (errno == EBADF) return 0; /* open for writing only, as nohup leaves it */
        if (errno == EAGAIN) wait_until_ready(STDIN_FILENO, POLLIN);
        else if (errno == EIO && isatty(STDIN_FILENO)) usleep(BACKGROUND_POLL_US);
        else if (errno != EINTR) return -1;
    }
}

static void *pass_input(void *unused) {
    static struct {
        struct header header;
        char data[PIECE_BYTES];
    } piece;
    /* Reading the terminal from a background job would stop us, even if no input is needed. */
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTTIN);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    ssize_t size;
    while ((size = read_input(piece.data, sizeof piece.data)) >= 0) {
        piece.header = (struct header){INPUT, size};
        if (!write_all(keeper->streams, &piece, sizeof piece.header + size) || !size) return unused;
    }
    piece.header = (struct header){INPUT_FAILED, 0};
    write_all(keeper->streams, &piece, sizeof piece.header);
    return unused;
}

/* Exits if a signal killed the command while we are blocked writing its output. */
static void give_up_if_stalled(void) {
    struct {
        struct header header;
        struct ending ending;
    } next;
    if (!is_writing) return;
    if (recv(keeper->control, &next, sizeof next, MSG_PEEK) != sizeof next) return;
    if (next.ending.signal == SIGINT) die_of_interrupt();
    if (next.ending.signal) _exit(128 + next.ending.signal);
}

static void *pass_signals(void *unused) {
    const struct timespec stall = {.tv_sec = STALL_SECONDS}, *patience = NULL;
    for (;;) {
        int number = sigtimedwait(&caught, NULL, patience);
        if (number == SIGTSTP) {
            send_signal(SIGSTOP);
            raise(SIGSTOP);
            send_signal(SIGCONT);
        } else if (number > 0) {
            if (number == SIGINT) was_interrupted = true;
            send_signal(number);
            patience = &stall;
        } else if (errno == EAGAIN) {
            give_up_if_stalled();
        }
    }
    return unused;
}

static void *break_pipe(void *unused) {
    send_signal(SIGPIPE);
    usleep(PIPE_GRACE_US); /* a command that ignores SIGPIPE would write for ever */
    send_signal(SIGTERM);
    return unused;
}

/* A stream that fails is dropped. */
static void put(int descriptor, size_t size) {
    static bool has_failed[3];
    if (has_failed[descriptor]) return;
    is_writing = true;
    has_failed[descriptor] = !write_all(descriptor, output, size);
    is_writing = false;
    if (!has_failed[descriptor]) return;
    if (!outcome.output_errno) outcome.output_errno = errno;
    start_thread(break_pipe);
}

/* False if the keeper was lost first. */
static bool pass_output(void) {
    struct header header;
    while (receive(keeper, keeper->streams, &header, sizeof header)) {
        if (header.kind != STDOUT_FILENO && header.kind != STDERR_FILENO)
            return header.kind == OUTPUT_ENDED;
        for (size_t left = header.size, size; left; left -= size) {
            size = left < sizeof output ? left : sizeof output;
            if (!receive(keeper, keeper->streams, output, size)) return false;
            put(header.kind, size);
        }
    }
    return false;
}

/* Signals queue from now on, so that none is lost while the command starts. One that is ignored,
 * as under nohup, stays so. */
static void catch_signals(void) {
    sigemptyset(&caught);
    for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++) {
        struct sigaction action;
        sigaction(passed_on[i], NULL, &action);
        if (action.sa_handler != SIG_IGN) sigaddset(&caught, passed_on[i]);
    }
    sigprocmask(SIG_BLOCK, &caught, &callers_mask);
    signal(SIGPIPE, SIG_IGN); /* these two as Python does: the write then fails */
    signal(SIGXFSZ, SIG_IGN);
}

static void release_signals(void) { pthread_sigmask(SIG_SETMASK, &callers_mask, NULL); }

static _Noreturn void explain(void) {
    outcome.was_interrupted = was_interrupted;
    outcome.stopped_keeper = keeper_was_stopped() ? keeper->pid : 0;
    release_signals();
    explain_in_python(outcome);
}

static _Noreturn void follow_command(void) {
    struct header header;
    struct ending ending;
    start_thread(pass_input);
    start_thread(pass_signals);
    if (!pass_output() || !receive(keeper, keeper->control, &header, sizeof header) ||
        !receive(keeper, keeper->control, &ending, sizeof ending) || ending.code < 0 ||
        outcome.output_errno)
        explain();
    /* A command cannot feign a Ctrl-C that nobody pressed. */
    if (was_interrupted && ending.code == 128 + SIGINT) die_of_interrupt();
    _exit(ending.code);
}

/* Returns only if the keeper has started nothing, and never will. */
void run_command(struct keeper *connected, const struct request *request) {
    struct header header = {DECLINED, 0};
    keeper = connected;
    catch_signals();
    if (send_request(keeper, request) && !receive(keeper, keeper->control, &header, sizeof header))
        explain();
    if (header.kind == STARTED) {
        if (!receive(keeper, keeper->control, &outcome.pid, sizeof outcome.pid)) explain();
        if (keeper->streams >= 0) follow_command();
        abandon_command("too many files are open. Raise the limit (ulimit -n).");
    }
    if (header.kind == REFUSED) {
        size_t size = header.size < sizeof output ? header.size : sizeof output;
        if (!receive(keeper, keeper->control, output, size)) explain();
        say(output, size);
        _exit(FAILED);
    }
    release_signals();
}
