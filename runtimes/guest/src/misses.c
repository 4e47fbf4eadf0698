/* Where a path leads inside the sandbox, and how much of it is there. */
#include "misses.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "files.h"

enum { MAX_LINKS = 40, MAX_INTERPRETERS = 4, FIRST_LINE = 256 };

/* Like realpath, but it goes on past the first part that is missing. */
static bool follow_links(struct miss *miss, const char *path) {
    static char left[2 * PATH_MAX], link[PATH_MAX];
    if (snprintf(left, sizeof left, "%s", path) >= (int)sizeof left) return false;
    bool is_missing = false;
    int links = 0;
    miss->length = miss->found = 0;
    for (char *part = left; *(part += strspn(part, "/"));) {
        size_t size = strcspn(part, "/"), parent = miss->length;
        char *rest = part + size;
        if (size == 2 && !memcmp(part, "..", 2)) {
            while (miss->length && miss->path[--miss->length] != '/') continue;
            if (miss->length <= miss->found) miss->found = miss->length, is_missing = false;
        } else if (size != 1 || *part != '.') {
            if (parent + size + 2 > sizeof miss->path) return false;
            miss->length += sprintf(miss->path + parent, "/%.*s", (int)size, part);
            /* The links there would be this process's, and not the command's. */
            if (!strcmp(miss->path, "/proc")) return false;
            ssize_t length = is_missing ? -1 : readlink(miss->path, link, sizeof link);
            if (length > 0) {
                if (++links > MAX_LINKS || length + strlen(rest) >= sizeof left) return false;
                memmove(left + length, rest, strlen(rest) + 1);
                rest = memcpy(left, link, length);
                miss->found = miss->length = *link == '/' ? 0 : parent;
            } else if (!is_missing && errno == EINVAL) {
                miss->found = miss->length;
            } else if (is_missing || errno == ENOENT) {
                is_missing = true;
            } else {
                return false;
            }
        }
        part = rest;
    }
    miss->path[miss->length] = '\0';
    return miss->length;
}

static bool read_loader(int fd, const Elf64_Ehdr *head, char *into) {
    Elf64_Phdr part;
    for (int i = 0; i < head->e_phnum; i++) {
        if (pread(fd, &part, sizeof part, head->e_phoff + i * sizeof part) != sizeof part) break;
        if (part.p_type != PT_INTERP || part.p_filesz >= PATH_MAX) continue;
        into[part.p_filesz] = '\0';
        return pread(fd, into, part.p_filesz, part.p_offset) > 0;
    }
    return false;
}

/* The program that the kernel runs in order to run this one: a script's interpreter, or a loader. */
static bool read_interpreter(const char *program, char *into) {
    union { char line[FIRST_LINE]; Elf64_Ehdr head; } start = {{0}};
    struct stat facts;
    int fd = open_regular(AT_FDCWD, program, O_RDONLY | O_CLOEXEC, &facts);
    if (fd < 0) return false;
    bool is_read = read(fd, start.line, FIRST_LINE - 1) > 0;
    if (!memcmp(start.line, ELFMAG, SELFMAG)) is_read = read_loader(fd, &start.head, into);
    else is_read = is_read && sscanf(start.line, "#! %255s", into) == 1;
    close(fd);
    return is_read && *into == '/';
}

/* Fills in the path's fields, given the `access`. False if the path cannot be followed. */
bool follow_path(struct miss *miss, const char *path) {
    static char interpreter[PATH_MAX];
    for (int depth = 0; follow_links(miss, path); depth++, path = interpreter) {
        bool may_lack_another = miss->access == EXECUTES && miss->found == miss->length;
        if (!may_lack_another || depth == MAX_INTERPRETERS || !read_interpreter(miss->path, interpreter))
            return true;
    }
    return false;
}

/* A file operation. It answers each access digit, absolute path and NUL with one miss, whose
 * path is empty if it cannot be followed. */
void locate_paths(void) {
    static struct miss miss;
    char *asked = NULL;
    for (size_t room = 0; getdelim(&asked, &room, '\0', stdin) > 1;) {
        miss.access = *asked - '0';
        if (!follow_path(&miss, asked + 1)) miss.found = miss.length = 0;
        put(&miss, MISS_SIZE(&miss));
    }
}
