/* Surveys what a walk of scratch cannot show: which jobs write, and deleted files that are still
 * open. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "guest.h"

#define MAX_OPEN_FILES (1u << 20)
enum { OVERLAYFS_MAGIC = 0x794c7630, V9FS_MAGIC = 0x01021997 };

struct open_file {
    uint64_t inode, bytes;
    uint32_t channel;
    bool is_deleted, is_written;
};

static struct open_file *files;
static size_t file_count, file_capacity;

/* An engine's scratch folders are volumes, and its root is an overlay. */
static bool is_on_scratch(pid_t pid, const char *descriptor) {
    char path[300];
    snprintf(path, sizeof path, "/proc/%d/fd/%s", pid, descriptor);
    struct statfs disk;
    if (statfs(path, &disk)) return false;
    return disk.f_type == OVERLAYFS_MAGIC || (long)disk.f_type == scratch_type();
}

/* gVisor does not lower the count of links. */
static bool is_deleted_on_gvisor(int descriptors, const char *descriptor) {
    static const char mark[] = " (deleted)";
    char text[PATH_MAX + sizeof mark];
    if (scratch_type() != V9FS_MAGIC) return false;
    ssize_t at = readlinkat(descriptors, descriptor, text, sizeof text) - (ssize_t)strlen(mark);
    return at > 0 && !memcmp(text + at, mark, strlen(mark));
}

static bool is_open_for_writing(pid_t pid, const char *descriptor) {
    char text[256];
    ssize_t length = read_file(text, sizeof text, "/proc/%d/fdinfo/%s", pid, descriptor);
    const char *flags = length > 0 ? strstr(text, "flags:") : NULL;
    return flags && (strtol(flags + strlen("flags:"), NULL, 8) & O_ACCMODE) != O_RDONLY;
}

static void add_file(struct open_file file) {
    if (file_count == file_capacity) {
        size_t wanted = file_capacity ? 2 * file_capacity : 64;
        void *larger = wanted > MAX_OPEN_FILES ? NULL : realloc(files, wanted * sizeof *files);
        if (!larger) return;
        files = larger;
        file_capacity = wanted;
    }
    files[file_count++] = file;
}

static void list_open_files(const struct process *process) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", process->pid);
    DIR *folder = opendir(path);
    if (!folder) return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat file;
        const char *name = entry->d_name;
        if (fstatat(dirfd(folder), name, &file, 0) || !S_ISREG(file.st_mode) || !file.st_blocks) continue;
        if (!is_on_scratch(process->pid, name)) continue;
        bool is_deleted = !file.st_nlink || is_deleted_on_gvisor(dirfd(folder), name);
        bool is_written = is_open_for_writing(process->pid, name);
        if (is_deleted || is_written)
            add_file((struct open_file){file.st_ino, file.st_blocks * 512, process->job->channel,
                                        is_deleted, is_written});
    }
    closedir(folder);
}

static uint64_t bytes_written(const struct process *process) {
    /* A process's count includes its reaped children's. A shell's were earlier steps. */
    bool is_shell = process->job->script >= 0 && process->pid == process->job->record->first_pid;
    char text[512];
    ssize_t length = is_shell
        ? read_file(text, sizeof text, "/proc/%d/task/%d/io", process->pid, process->pid)
        : read_file(text, sizeof text, "/proc/%d/io", process->pid);
    const char *line = length > 0 ? strstr(text, "\nwrite_bytes:") : NULL;
    return line ? strtoull(line + strlen("\nwrite_bytes:"), NULL, 10) : 0;
}

/* Root inside has no CAP_SYS_PTRACE, so it must look at a process as that process's user. */
static void look_as_owner(pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d", pid);
    struct stat owner = {0};
    stat(path, &owner);
    setfsgid(owner.st_gid);
    setfsuid(owner.st_uid);
}

static int by_inode(const void *one, const void *other) {
    const struct open_file *left = one, *right = other;
    if (left->inode != right->inode) return left->inode < right->inode ? -1 : 1;
    if (left->channel != right->channel) return left->channel < right->channel ? -1 : 1;
    return right->is_written - left->is_written;
}

void report_writes(void) {
    static struct {
        uint64_t deleted_bytes;
        struct job_writes jobs[MAX_CHANNELS];
    } report;
    size_t size = sizeof report.deleted_bytes + channel_count * sizeof *report.jobs;
    memset(&report, 0, size);
    file_count = 0;
    bool is_under_floor = restart_space_watch();
    report_space();
    scan_processes();
    bool is_root = geteuid() == 0;
    for (const struct process *each = processes; each < processes + process_count; each++) {
        if (!each->job) continue;
        if (is_root) look_as_owner(each->pid);
        report.jobs[each->job->channel].written += bytes_written(each);
        report.jobs[each->job->channel].activity += each->cpu_us + each->faults + each->reaped_faults;
        list_open_files(each);
    }
    if (is_root) {
        setfsuid(0);
        setfsgid(getegid());
    }
    if (file_count) qsort(files, file_count, sizeof *files, by_inode);
    for (const struct open_file *file = files; file < files + file_count; file++) {
        bool is_new = file == files || file[-1].inode != file->inode;
        if (is_new && file->is_deleted) report.deleted_bytes += file->bytes;
        if (file->is_written && (is_new || file[-1].channel != file->channel))
            report.jobs[file->channel].open_bytes += file->bytes;
    }
    send_frame(WRITES, is_under_floor, 0, &report, size);
}
