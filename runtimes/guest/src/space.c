/* Watches the free space of scratch. A statfs takes microseconds, and tells the host when enough
 * has changed on the disk for a walk of the sandbox's files to be worth its cost. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

#include "guest.h"

#define MAX_FOLDERS 32
#define FULL_BYTES (64u << 10) /* a large write or a copy-up fails with a little still free */
#define FASTEST_BYTES_A_MS (16u << 20)
enum { SHORTEST_PAUSE_MS = 20, LONGEST_PAUSE_MS = 1000 };

static struct space_watch settings;
static int disk = -1, in_memory[MAX_FOLDERS], in_memory_count;
static int64_t last_free, above_floor; /* the second as of the last survey */
static uint64_t moved;                 /* either way, since the last survey */
static int64_t surveyed_at, sample_at;
static uint16_t reported;

static uint64_t smaller(uint64_t one, uint64_t other) { return one < other ? one : other; }

/* Free inodes count as bytes. Gives the room that is left above the floor. */
static int64_t sample_disk(void) {
    struct statfs now;
    if (disk < 0 || fstatfs(disk, &now)) return INT64_MAX;
    uint64_t share = settings.floor_share, per_file = settings.bytes_per_file;
    int64_t bytes = now.f_bavail * now.f_bsize, files = smaller(now.f_ffree, 1ull << 40) * per_file;
    moved += llabs(bytes + files - last_free);
    last_free = bytes + files;
    bytes -= smaller(settings.floor_bytes, now.f_blocks * now.f_bsize / share);
    files -= smaller(settings.floor_files, now.f_files / share) * per_file;
    if (!now.f_blocks) bytes = INT64_MAX;
    return now.f_files && files < bytes ? files : bytes;
}

bool restart_space_watch(void) {
    above_floor = sample_disk();
    moved = 0;
    surveyed_at = now_ms();
    return above_floor <= 0;
}

/* The folders are held open, so that a command cannot put others in their place. */
void watch_space(const struct space_watch *request, const char *folders, size_t size) {
    settings = *request;
    sample_at = 0;
    if (!settings.floor_share) settings.floor_share = 1;
    settings.bytes_per_file = smaller(settings.bytes_per_file, 1u << 20); /* so no sum overflows */
    if (!size || folders[size - 1]) return;
    disk = open(folders, O_PATH | O_CLOEXEC);
    for (size_t at = strlen(folders) + 1; at < size; at += strlen(folders + at) + 1)
        if (in_memory_count < MAX_FOLDERS)
            in_memory[in_memory_count++] = open(folders + at, O_PATH | O_CLOEXEC);
    restart_space_watch();
}

long scratch_type(void) {
    struct statfs now;
    return disk < 0 || fstatfs(disk, &now) ? 0 : now.f_type;
}

static bool is_full(int folder) {
    struct statfs now;
    if (fstatfs(folder, &now) || !now.f_blocks) return false;
    uint64_t size = now.f_blocks * now.f_bsize, left = now.f_bavail * now.f_bsize;
    return left < smaller(FULL_BYTES, size / 16) || (now.f_files && !now.f_ffree);
}

/* Also called before an ending is sent, so that the host knows when it judges that ending. */
void report_space(void) {
    sample_disk();
    uint64_t room = smaller(settings.room, settings.slack + (above_floor > 0 ? above_floor : 0));
    int64_t now = now_ms();
    /* What the sandbox took may have been freed elsewhere, so an old survey is not trusted. */
    bool is_stale = moved > settings.slack && now - surveyed_at > (int64_t)settings.stale_ms;
    uint16_t state = moved > room || is_stale ? SURVEY_IS_DUE : 0;
    for (int i = 0; i < in_memory_count; i++) state |= is_full(in_memory[i]) ? MEMORY_IS_FULL : 0;
    if (state != reported) send_frame(SPACE, reported = state, 0, NULL, 0);
    uint64_t pause = smaller((room - smaller(room, moved)) / FASTEST_BYTES_A_MS, LONGEST_PAUSE_MS);
    sample_at = now + (disk < 0 ? LONGEST_PAUSE_MS : SHORTEST_PAUSE_MS + pause);
}

/* Gives the time of the next sample. There is none while no job runs. */
int64_t sample_space(void) {
    if (!channel_count || (disk < 0 && !in_memory_count)) return NEVER;
    if (now_ms() >= sample_at) report_space();
    return sample_at;
}
