/* The count of kills at the memory limit, for a host that cannot read the cgroup itself. */
#include <stdlib.h>
#include <string.h>

#include "guest.h"

bool counts_memory_kills;

/* Called before an ending is sent, so that the host knows of a kill when it judges that ending. */
void report_memory_kills(void) {
    static uint32_t reported;
    char events[512];
    if (!counts_memory_kills ||
        (read_file(events, sizeof events, "/sys/fs/cgroup/memory.events") <= 0 &&
         read_file(events, sizeof events, "/sys/fs/cgroup/memory/memory.oom_control") <= 0))
        return;
    const char *line = strstr(events, "\noom_kill ");
    uint32_t count = line ? strtoul(line + strlen("\noom_kill "), NULL, 10) : reported;
    if (count != reported) send_frame(MEMORY_KILLS, 0, 0, &count, sizeof count);
    reported = count;
}
