/* Surveys what a walk of scratch cannot show: which jobs write, and deleted files that are still
 * open. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "guest.h"

#define MAX_OPEN_FILES (1u << 20)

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
    return disk.f_type == OVERLAYFS_SUPER_MAGIC || (long)disk.f_type == scratch_type();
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
        struct stat file, link; /* the link's mode says how the file was opened */
        if (fstatat(dirfd(folder), entry->d_name, &file, 0) || !S_ISREG(file.st_mode)) continue;
        if (fstatat(dirfd(folder), entry->d_name, &link, AT_SYMLINK_NOFOLLOW)) continue;
        bool is_written = link.st_mode & S_IWUSR;
        if ((is_written || !file.st_nlink) && is_on_scratch(process->pid, entry->d_name))
            add_file((struct open_file){file.st_ino, file.st_blocks * 512, process->job->channel,
                                        !file.st_nlink, is_written});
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
