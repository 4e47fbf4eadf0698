/* Attempts to go past a limit. The host gives each its bound. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void reap_all(void) {
    while (wait(NULL) > 0) continue;
}

/* BYTES */
void use_memory(char **arguments) {
    size_t size = strtoull(arguments[0], NULL, 10);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) exit(1);
    for (size_t at = 0; at < size; at += 4096) memory[at] = 1;
}

/* PROCESSES SECONDS */
void use_processors(char **arguments) {
    double start = now(), end = start + atof(arguments[1]);
    for (int left = atoi(arguments[0]); left > 0; left--) {
        if (fork()) continue;
        while (now() < end)
            for (volatile int turn = 0; turn < 100000; turn++) continue;
        _exit(0);
    }
    reap_all();
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    printf("cpu %f\nwall %f\n", used.ru_utime.tv_sec + used.ru_utime.tv_usec / 1e6, now() - start);
}

/* COUNT: that many children at most, which end when we do. */
void use_processes(char **arguments) {
    int ends[2], started = 0;
    if (pipe(ends)) exit(1);
    pid_t child = 0;
    for (; started < atoi(arguments[0]) && (child = fork()) >= 0; started++) {
        if (child) continue;
        close(ends[1]);
        _exit(read(ends[0], &child, 1) != 0);
    }
    tell("error", child);
    printf("started %d\n", started);
    close(ends[1]);
    reap_all();
}

/* BYTES */
void flood(char **arguments) { printf("%*s\n", atoi(arguments[0]), ""); }

/* SECONDS */
void linger(char **arguments) {
    puts("ready 1");
    sleep(atoi(arguments[0]));
}

/* PATH: an orphan in a session of its own holds a lock on the file for as long as it lives. */
void leave_daemon(char **arguments) {
    if (!fork()) {
        if (setsid() < 0 || fork()) _exit(0);
        alarm(LIFETIME);
        if (flock(open(arguments[0], O_RDWR | O_CREAT, 0600), LOCK_SH)) _exit(1);
        puts("ready 1");
        close(1);
        close(2);
    }
    pause();
}

/* PATH */
void test_lock(char **arguments) {
    tell("error", flock(open(arguments[0], O_RDWR), LOCK_EX | LOCK_NB));
}
