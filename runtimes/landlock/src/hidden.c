/* Keeps a hidden file hidden when the host renames it, as an editor does to make a backup. A mount
 * would move along with it. A cover has to be laid on the new name. */
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "landlock.h"

/* `file` is what the host last had at `path`, or -1. */
static struct hidden { char *path, *source; int file; } *hidden;
static size_t hidden_count;

int hidden_events = -1;

/* Opens what the host has at a path, and watches each folder on the way there. */
static int open_and_watch(const char *path) {
    static char parts[PATH_MAX];
    const struct tree *tree = tree_holding(path);
    int found = dup(tree->top);
    char *rest = strncpy(parts, path, sizeof parts - 1) + tree->length;
    for (char *part; found >= 0 && (part = strtok_r(rest, "/", &rest));) {
        inotify_add_watch(hidden_events, path_of_descriptor(found), IN_MOVE | IN_CREATE | IN_ONLYDIR);
        int next = openat(found, part, O_PATH | O_NOFOLLOW);
        close(found);
        found = next;
    }
    return found;
}

void follow_hidden(const char *path, const char *source) {
    if (hidden_events < 0 || !path[tree_holding(path)->length]) return;
    if (!(hidden = realloc(hidden, ++hidden_count * sizeof *hidden))) _exit(1);
    struct hidden *added = &hidden[hidden_count - 1];
    *added = (struct hidden){strdup(path), strdup(source), open_and_watch(path)};
    if (!added->path || !added->source) _exit(1);
}

static bool is_hidden(const char *path) {
    for (size_t i = 0; i < hidden_count; i++)
        if (!strcmp(hidden[i].path, path)) return true;
    return false;
}

static void follow_move(size_t index) {
    static char now[PATH_MAX];
    struct stat facts;
    int file = hidden[index].file;
    ssize_t length = file < 0 ? -1 : readlink(path_of_descriptor(file), now, sizeof now - 1);
    now[length < 0 ? 0 : length] = '\0';
    if (length > 0 && !fstat(file, &facts) && facts.st_nlink && path_inside(now) && !is_hidden(now)) {
        change_cover('+', now, hidden[index].source);
        follow_hidden(now, hidden[index].source);
    }
    if (file >= 0) close(file);
    hidden[index].file = open_and_watch(hidden[index].path);
}

void follow_hosts_moves(void) {
    _Alignas(struct inotify_event) char events[4096];
    for (ssize_t size; (size = read(hidden_events, events, sizeof events)) > 0;) {
        for (struct inotify_event *event = (void *)events; (char *)event < events + size;
             event = (void *)(event->name + event->len)) {
            for (size_t i = 0, count = hidden_count; i < count; i++)
                if (event->mask & IN_Q_OVERFLOW || (event->len && strstr(hidden[i].path, event->name))) follow_move(i);
        }
    }
}
