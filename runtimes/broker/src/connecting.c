/* Passes each connect to an IP address on to the guest, and the guest's result back. */
#include "connecting.h"

#include <unistd.h>

#include "../../guest/src/descriptors.h"
#include "broker.h"

enum { MOST_WAITING = 128 }; /* few enough for the channel to hold, so that neither end waits */

int guest_channel;
static uint64_t waiting[MOST_WAITING];
static size_t waiting_count;

/* The guest is untrusted, so it may answer only the calls that were passed to it. */
void take_connect_result(void) {
    struct connect_result result;
    if (read(guest_channel, &result, sizeof result) != sizeof result) _exit(0);
    for (size_t i = 0; i < waiting_count; i++) {
        if (waiting[i] != result.id) continue;
        waiting[i] = waiting[--waiting_count];
        respond(result.id, view->settle_connect(result.id, result.error));
        return;
    }
}

bool pass_to_guest(struct stopped_connect *stopped, int fd) {
    if (waiting_count == MOST_WAITING) return false;
    if (!send_descriptors(guest_channel, &(struct iovec){stopped, sizeof *stopped}, 1, &fd, 1)) return false;
    waiting[waiting_count++] = stopped->id;
    return true;
}

long handle_connect(const struct request *request, struct place *place, struct place *other) {
    (void)place, (void)other;
    struct stopped_connect stopped = {.id = request->id};
    size_t size = address_size(request->rest[1]);
    if (read_memory(request, request->rest[0], &stopped.to, size) || !is_ip_address(&stopped.to, size))
        return CONTINUE;
    long taken = request->folder < 0 ? -EBADF : callers_descriptor(request, request->folder);
    if (taken < 0) return CONTINUE;
    while (waiting_count == MOST_WAITING) take_connect_result();
    bool is_sent = pass_to_guest(&stopped, taken);
    close(taken);
    return is_sent ? ANSWERED : CONTINUE;
}
