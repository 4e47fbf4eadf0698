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
uint64_t take_content(int fd, uint64_t most, const char *path);
int open_regular(int folder, const char *path, int flags, struct stat *facts);
void make_parents(char *path);
void make_folder(const char *path, mode_t mode);

/* files_tree.c */
void describe_path(const char *path, bool follow);
void send_tree(const char *root, unsigned depth, bool with_content);
void send_named(const char *root);
void receive_tree(const char *root);
void update_tree(const char *root);
void remove_tree(const char *root);
