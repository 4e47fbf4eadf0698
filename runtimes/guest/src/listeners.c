/* Puts the guest, and so every command, under a seccomp listener: the write broker's, or its own. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "../../broker/src/calls.h"
#include "../../broker/src/copy_up.h"
#include "descriptors.h"
#include "guest.h"

enum { LOAD = 0x20, IF_EQUAL = 0x15, IF_ANY_BIT = 0x45, RETURN = 0x06 };
enum { ALLOW = 0x7fff0000, NOTIFY = 0x7fc00000, NUMBER_AT = 0, ARGUMENTS_AT = 16 };
/* Without the second flag, a signal could restart a call that the broker has already made. */
enum { FILTER_MODE = 1, NEW_LISTENER = 1 << 3, WAIT_KILLABLE = 1 << 5 };

static struct instruction { uint16_t code; uint8_t yes, no; uint32_t value; } code[8 * CALL_COUNT];
static unsigned short length;

static void add(uint16_t operation, uint32_t value, uint8_t yes, uint8_t no) {
    code[length++] = (struct instruction){operation, yes, no, value};
}

/* The sandbox's own filter has refused every other architecture's calls. */
static void add_call(const struct call *call, bool with_reads) {
    bool opens = call->action == DO_OPEN;
    uint32_t writing = opens ? O_WRONLY | O_RDWR | O_CREAT | O_TRUNC : W_OK;
    if (opens || call->action == DO_ACCESS) {
        add(IF_EQUAL, call->number, 0, 5);
        add(LOAD, ARGUMENTS_AT + 8 * call->rest, 0, 0);
        add(IF_ANY_BIT, writing, 2, 0);
        add(IF_ANY_BIT, O_DIRECTORY | O_PATH, 0, opens && with_reads);
        add(RETURN, ALLOW, 0, 0);
    } else {
        add(IF_EQUAL, call->number, 0, 1);
    }
    add(RETURN, NOTIFY, 0, 0);
}

static int install_filter(void) {
    add(RETURN, ALLOW, 0, 0);
    struct { unsigned short length; struct instruction *code; } program = {length, code};
    return syscall(SYS_seccomp, FILTER_MODE, NEW_LISTENER | WAIT_KILLABLE, &program);
}

/* Other calls pass on their number alone, so the kernel remembers that and skips the filter. */
int listen_for_renames(void) {
    add(LOAD, NUMBER_AT, 0, 0);
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++) {
        if (call->action != DO_RENAME) continue;
        add(IF_EQUAL, call->number, 0, 4);
        add(LOAD, ARGUMENTS_AT + 8 * 5, 0, 0);
        add(IF_EQUAL, OWN_RENAME, 0, 1);
        add(RETURN, ALLOW, 0, 0);
        add(RETURN, NOTIFY, 0, 0);
    }
    return install_filter();
}

/* Sends the listener as the stream's first byte, and keeps no copy: were the broker to die, calls
 * must fail and not wait. With no descriptor, the byte says that the kernel gave none.
 * `also` may name "reads" and "execs", which otherwise pass the broker by. */
void submit_to_broker(char **also) {
    bool with_reads = false, with_execs = false;
    for (; *also; also++) {
        with_reads |= !strcmp(*also, "reads");
        with_execs |= !strcmp(*also, "execs");
    }
    add(LOAD, NUMBER_AT, 0, 0);
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++)
        if (with_execs || call->action != DO_EXEC) add_call(call, with_reads);
    int listener = install_filter();
    struct iovec byte = {"L", 1};
    if (listener < 0 && write(1, "-", 1) == 1) die("no seccomp listener");
    if (!send_descriptors(1, &byte, 1, &listener, 1)) die("sending the listener");
    close(listener);
}
