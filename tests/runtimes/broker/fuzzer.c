/* Makes seeded calls that are nearly right, in the working folder. Usage: fuzzer SEED COUNT */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "calls.h"

#define PICK(list) (list)[random() % (sizeof(list) / sizeof *(list))]

static const char *PARTS[] = {
    "a", "a", "a", "b", "b", "c", ".", "..", "", ".git", ".envrc", ".vscode", ".claude", "skills",
    "config", "config.lock", "hooks", "HEAD", "objects", "refs", "heads", "worktrees", "commondir",
    "node_modules", "hidden", ".\xe2\x84\xaa", "\xff", "x (deleted)", "/proc/self/fd/3",
    "/proc/self/cwd", "/dev/fd/4", "/proc/1/root", "/proc/self/..", "/tmp",
};
static const long NUMBERS[] = {
    0, 0, 0, 1, 2, 0644, 0755, 06755, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH,
    AT_SYMLINK_FOLLOW, S_IFIFO | 0644, S_IFCHR, 24, 110, 4096, 65537, -1,
};
static const long OPEN_FLAGS[] = {
    O_RDONLY, O_DIRECTORY, O_PATH, O_WRONLY | O_CREAT, O_RDWR | O_CREAT | O_EXCL, O_RDWR | O_TRUNC,
    O_WRONLY | O_APPEND | O_NOFOLLOW, O_TMPFILE | O_RDWR, O_CREAT, 3 | O_CREAT,
};
static char *edge; /* the last byte before memory that cannot be read */

static char *path(void) {
    static char texts[4][9000];
    static int turn;
    char *text = texts[turn++ % 4], *end = text;
    for (int left = 1 + random() % 2 * (random() % 4); left--;)
        end += sprintf(end, "%s%s", PICK(PARTS), left ? "/" : "");
    int odd = random() % 100;
    if (odd < 3) { /* lengths on both sides of the limits */
        size_t length = PICK(((size_t[]){254, 255, 256, 4094, 4095, 4096, 5000}));
        for (size_t at = 0; at < length; at++) text[at] = odd && at % 2 ? '/' : odd == 1 ? '.' : 'a';
        text[length] = '\0';
    }
    if (odd == 4) strcpy(end, "/");
    return odd == 5 ? NULL : odd == 6 ? edge : odd == 7 ? edge + 1 : text;
}

static long descriptor(void) { return random() % 4 ? AT_FDCWD : random() % 12 - 1; }

static long one_call(const struct call *call) {
    static uint64_t words[8192];
    static struct sockaddr_un address = {.sun_family = AF_UNIX};
    long arguments[6], *rest = arguments + call->rest;
    for (int i = 0; i < 6; i++) arguments[i] = PICK(NUMBERS);
    for (int i = 0; i < 4; i++) words[i] = random() % 3 ? 0 : PICK(NUMBERS);
    long flags = PICK(OPEN_FLAGS) | O_NONBLOCK;
    switch (call->action) {
    case DO_EXEC: rest[0] = rest[1] = 0; break; /* nothing here can be run */
    case DO_UMASK: rest[0] &= 077; break;
    case DO_CREAT: return -1; /* it would wait at a FIFO */
    case DO_OPEN: rest[0] = flags; break;
    case DO_OPEN2:
        words[0] = flags, words[2] = random() % 2 * (random() % 64), rest[0] = (long)words;
        if (random() % 4) rest[1] = 24;
        break;
    case DO_SYMLINK: rest[0] = (long)path(); break;
    case DO_RENAME: case DO_LINK:
        rest[0] = descriptor(), rest[call->folder != NONE] = (long)path();
        if (random() % 2) arguments[4] = 0;
        break;
    case DO_SETXATTR: case DO_REMOVEXATTR:
        rest[0] = (long)(random() % 2 ? "user.a" : path()), rest[1] = (long)words;
        break;
    case DO_UTIMENS: case DO_UTIMES: case DO_UTIME: case DO_LIST:
        rest[0] = random() % 8 ? (long)words : (long)edge;
        break;
    case DO_BIND:
        memcpy(address.sun_path, PICK(PARTS), 1);
        memset(address.sun_path + 1, random() % 2 * 'a', sizeof address.sun_path - 1);
        rest[0] = (long)&address;
        break;
    case DO_CHMOD: rest[0] |= 0700; break; /* or it would soon shut itself out */
    case DO_MKDIR: rest[0] |= 0700; break;
    default: break;
    }
    if (call->folder != NONE) arguments[call->folder] = descriptor();
    if (call->path != NONE) arguments[call->path] = (long)path();
    if (call->action == DO_BIND) arguments[0] = syscall(SYS_socket, AF_UNIX, 1, 0);
    long result = syscall(call->number, arguments[0], arguments[1], arguments[2], arguments[3],
                          arguments[4], arguments[5]);
    if (call->action == DO_BIND) close(arguments[0]);
    if (result > 2 && call->action <= DO_OPEN2) {
        struct stat facts;
        if (!fstat(result, &facts) && S_ISREG(facts.st_mode) && write(result, "FUZZ", 4)) {}
        dup2(result, 3 + random() % 8);
        if (result > 10) close(result);
    }
    return result;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    FILE *report = fdopen(dup2(1, 100), "w");
    srandom(atoi(argv[1]));
    edge = (char *)mmap(NULL, 2 * 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(edge + 65536, 65536);
    *(edge += 65535) = 'a';
    long succeeded = 0;
    for (long left = atol(argv[2]); left--;) succeeded += one_call(&PICK(CALLS)) >= 0;
    fprintf(report, "%ld\n", succeeded);
    return 0;
}
