/* File operations. Each is a job's whole process: it streams through stdin and stdout. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "wire.h"

/* files.c */
_Noreturn void give_up(const char *path);
void put(const void *data, size_t size);
uint64_t put_content(int fd, uint64_t most, const char *path);
void take_content(int fd, uint64_t size, const char *path);
int open_regular(int folder, const char *path, int flags, struct stat *facts);
void make_parents(char *path);
void make_folder(const char *path, mode_t mode);

/* files_staging.c */
enum { FOLLOW_LINKS = 1, REPLACE_READ_ONLY = 2 };
struct replacement {
    const char *path, *target; /* as it was asked for; and with its links followed */
    int fd;                    /* takes the new content */
    bool is_beside;            /* `fd` is in the target's folder */
    bool overwrites;           /* the target is a file that we may write */
    struct stat old;
};
struct replacement begin_replacement(const char *path, unsigned how);
void finish_replacement(const struct replacement *file, const struct entry *entry);
int stage_file(const char *path, mode_t mode);
bool stage_link(const char *path, const char *text);
const char *name_staged(int fd, const char *path);
bool rename_staged(int fd, const char *path);
void remove_temporary(void);
void handle_cancellation(void);

/* files_tree.c */
struct timespec modified_time(const struct entry *entry);
void describe_path(const char *path, bool follow);
void send_tree(const char *root, unsigned depth, bool with_content);
void send_named(const char *root);
void receive_tree(const char *root);
void update_tree(const char *root);
void remove_tree(const char *root);
