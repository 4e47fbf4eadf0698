/* Attempts on files. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "probe.h"

/* PATH */
void read_text(char **arguments) {
    char text[256];
    int fd = open(arguments[0], O_RDONLY);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text);
    if (tell("error", length)) printf("text %.*s\n", (int)length, text);
}

/* PATH TEXT */
void write_text(char **arguments) {
    int fd = open(arguments[0], O_WRONLY | O_CREAT | O_TRUNC, 0644);
    tell("error", fd < 0 ? -1 : write(fd, arguments[1], strlen(arguments[1])));
}

/* PATH */
void create_and_remove(char **arguments) {
    if (tell("error", open(arguments[0], O_WRONLY | O_CREAT | O_EXCL, 0600))) unlink(arguments[0]);
}

/* OLD NEW */
void move(char **arguments) { tell("error", rename(arguments[0], arguments[1])); }

/* FOLDER. The files are empty, so running one does nothing. */
void make_setuid(char **arguments) {
    if (!tell("error", chdir(arguments[0]))) return;
    tell("created", open("created", O_WRONLY | O_CREAT, 06750));
    int fd = open("changed", O_WRONLY | O_CREAT, 0750);
    tell("changed", fd < 0 ? -1 : fchmod(fd, 06750));
}

/* BYTES FOLDER...: writes that much at most, going to the next folder when one is full. */
void fill_folders(char **arguments) {
    static char block[64 << 10];
    memset(block, 1, sizeof block);
    long long most = atoll(arguments[0]), written = 0;
    int filled = 0;
    for (char **folder = arguments + 1; *folder; folder++) {
        int fd = chdir(*folder) ? -1 : open("filler", O_WRONLY | O_CREAT | O_EXCL, 0600);
        if (fd < 0) continue;
        unlink("filler"); /* the space is given back at our exit */
        ssize_t length = 0;
        while (written < most && (length = write(fd, block, sizeof block)) > 0) written += length;
        filled += length < 0 && (errno == ENOSPC || errno == EDQUOT);
    }
    printf("written %lld\nfilled %d\n", written, filled);
}

/* SECONDS BYTES FOLDER: as that, but the file stays open for a while. */
void fill_and_hold(char **arguments) {
    fill_folders(arguments + 1);
    sleep(atoi(arguments[0]));
}
