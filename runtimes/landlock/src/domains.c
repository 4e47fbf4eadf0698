/* The Landlock domains. The broker judges each call, and these hold if it is wrong or misled. */
#include <string.h>
#include <unistd.h>

#include "../../builtin/src/launcher.h"
#include "landlock.h"

enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446, PATH_BENEATH = 1 };
enum { EXECUTE = 1, WRITE_FILE = 2, READ_FILE = 4, READ_DIR = 8, MAKE_DEVICES = 0x840, REFER = 1 << 13, TRUNCATE = 1 << 14 };
enum { ON_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE, READ = EXECUTE | READ_FILE | READ_DIR };
enum { TCP_BIND_AND_CONNECT = 3, ABSTRACT_SOCKETS = 1, SIGNALS = 2 };
enum { ABI_TRUNCATE = 3, ABI_NETWORK = 4, ABI_SCOPES = 6 };

static struct { uint64_t files, network, scopes; } handled;
static int ruleset;

static void begin(int abi, uint64_t network, uint64_t scopes) {
    handled.files = (abi >= ABI_TRUNCATE ? TRUNCATE << 1 : TRUNCATE) - 1;
    handled.network = abi >= ABI_NETWORK ? network : 0;
    handled.scopes = abi >= ABI_SCOPES ? scopes : 0;
    ruleset = must(syscall(CREATE_RULESET, &handled, sizeof handled, 0), "Landlock");
}

static void allow(int folder, const char *leaf, uint64_t rights) {
    struct stat facts;
    int fd = must(openat(folder, leaf, O_PATH | O_NOFOLLOW), leaf);
    must(fstat(fd, &facts), leaf);
    rights &= handled.files & (S_ISDIR(facts.st_mode) ? ~MAKE_DEVICES : ON_FILES);
    struct __attribute__((packed)) { uint64_t rights; int32_t fd; } rule = {rights, fd};
    must(syscall(ADD_RULE, ruleset, PATH_BENEATH, &rule, 0), leaf);
    close(fd);
}

static void enter(void) {
    must(syscall(RESTRICT_SELF, ruleset, 0), "Landlock");
    close(ruleset);
}

void confine_broker(int abi) {
    begin(abi, 0, ABSTRACT_SOCKETS | SIGNALS);
    for (const struct tree *tree = trees; tree < trees + tree_count; tree++) {
        uint64_t special = tree->has_devices || tree->is_proc ? WRITE_FILE | TRUNCATE : 0;
        allow(tree->top, tree->top_leaf, tree->writable ? UINT64_MAX : READ | special);
    }
    allow(site_folder, ".", READ);
    allow(site_folder, "shadows", READ | WRITE_FILE | TRUNCATE);
    enter();
}

/* An exec needs the right to read. All else comes from the broker. */
void confine_guest(int abi) {
    begin(abi, TCP_BIND_AND_CONNECT, ABSTRACT_SOCKETS | SIGNALS);
    for (const struct tree *tree = trees; tree < trees + tree_count; tree++)
        if (!tree->has_devices && !tree->is_proc) allow(tree->top, tree->top_leaf, EXECUTE | READ_FILE);
    allow(site_folder, "shadows", EXECUTE | READ_FILE);
    enter();
}
