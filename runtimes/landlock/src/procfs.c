/* The host's /proc, with only the sandbox's processes in it, and its links as they read inside. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "landlock.h"

static bool is_process_name(const char *name) { return *name >= '0' && *name <= '9'; }

/* `name` lies below /proc. */
long check_process_path(const char *name) {
    if (!is_process_name(name)) return 0;
    bool shows_hosts = strstr(name, "/mountstats") || (!is_network_open && strstr(name, "/net"));
    return !shows_hosts && is_inside(atoi(name)) ? 0 : -ENOENT;
}

bool is_of_process(const struct place *place) {
    return place->tree->is_proc && is_process_name(place->name);
}

bool runs_guest(pid_t pid) {
    char link[32];
    struct stat program, guest;
    snprintf(link, sizeof link, "/proc/%d/exe", pid);
    return stat(link, &program) || fstat(guest_program, &guest) || is_same_file(&program, &guest);
}

/* The broker may trace the guest and its subreapers, which commands may not. So it keeps their
 * memory and descriptors from every other process, and their memory from themselves, since the
 * guest's file calls follow a command's links. */
bool may_look_into(const struct request *request, const struct place *place) {
    if (!is_of_process(place) || !runs_guest(atoi(place->name))) return true;
    return atoi(place->name) == process_of(request->thread) && strcmp(place->leaf, "mem");
}

/* Gives the length of a link's text, as the caller is to read it. */
long read_link(const struct request *request, const struct place *place, char *into) {
    pid_t thread = request->thread;
    bool is_in_proc = place->tree->is_proc, is_magic = is_of_process(place);
    if (is_in_proc && !strcmp(place->name, "self")) return sprintf(into, "%d", process_of(thread));
    if (is_in_proc && !strcmp(place->name, "thread-self"))
        return sprintf(into, "%d/task/%d", process_of(thread), thread);
    if (!may_look_into(request, place)) return -EACCES;
    ssize_t length = readlinkat(place->view_folder, place->view_leaf, into, PATH_MAX);
    if (length < 0 || length == PATH_MAX) return length < 0 ? -errno : -ENAMETOOLONG;
    into[length] = '\0';
    if (is_magic && *into == '/' && path_inside(into) && !*into) strcpy(into, "/");
    return strlen(into);
}

/* A number from the fdinfo of a caller's descriptor, or -1. */
long descriptor_field(const struct request *request, int fd, const char *label) {
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/fdinfo/%d", request->thread, fd);
    int info = open(text, O_RDONLY);
    ssize_t size = read(info, text, sizeof text - 1);
    close(info);
    text[size < 0 ? 0 : size] = '\0';
    char *found = strstr(text, label);
    return found ? strtol(found + strlen(label), NULL, 0) : -1;
}
