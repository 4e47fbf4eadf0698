/* What stands in for a mount table: the trees that the sandbox is shown, and the covers that the
 * holder lays over names in them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../builtin/src/launcher.h"
#include "landlock.h"

enum { NO_SYMLINKS = 0x04, BENEATH = 0x08 };

/* A cover's source lies in the sandbox's folder. An empty one makes the name seem deleted. */
static struct cover { char *target, *source; } *covers;
static size_t cover_count;
static int cover_log;
static uint32_t log_read;

int site_folder;
static const char *site_path;

void open_site(const char *path) {
    site_folder = must(open(site_path = path, O_PATH | O_DIRECTORY | O_CLOEXEC), path);
}

/* The words are its path inside, its path on the host, its context and its traits. */
void add_tree(char **words) {
    if (!(trees = realloc(trees, ++tree_count * sizeof *trees))) fail("trees");
    struct tree *tree = &trees[tree_count - 1];
    *tree = (struct tree){.path = words[0], .context = words[2], .length = strlen(words[0]),
                          .writable = strchr(words[3], 'w'), .is_own = strchr(words[3], 'o'),
                          .has_devices = strchr(words[3], 'd'), .is_proc = strchr(words[3], 'p'),
                          .source = words[1], .source_length = strlen(words[1]), .top_leaf = "."};
    tree->top = open_with(AT_FDCWD, words[1], O_PATH | O_DIRECTORY | O_CLOEXEC, NO_SYMLINKS);
    if (tree->top >= 0) return;
    if (errno != ENOTDIR) fail(words[1]);
    char *slash = strrchr(words[1], '/'), *parent = strndup(words[1], slash + 1 - words[1]);
    tree->top = must(open_with(AT_FDCWD, parent, O_PATH | O_CLOEXEC, NO_SYMLINKS), words[1]);
    tree->top_leaf = slash + 1;
    free(parent);
}

/* Where the cover for the first `length` bytes of `path` is, or would be. */
static size_t position(const char *path, size_t length, bool *is_found) {
    size_t low = 0, high = cover_count;
    *is_found = false;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = strncmp(covers[middle].target, path, length) ?: !!covers[middle].target[length];
        if (!order) return *is_found = true, middle;
        if (order < 0) low = middle + 1;
        else high = middle;
    }
    return low;
}

void change_cover(char verb, const char *target, const char *source) {
    bool is_found;
    size_t at = position(target, strlen(target), &is_found);
    if (is_found) {
        free(covers[at].target), free(covers[at].source);
        memmove(covers + at, covers + at + 1, (--cover_count - at) * sizeof *covers);
    }
    if (verb == '-') return;
    if (!(covers = realloc(covers, ++cover_count * sizeof *covers))) _exit(1);
    memmove(covers + at + 1, covers + at, (cover_count - 1 - at) * sizeof *covers);
    covers[at] = (struct cover){strdup(target), strdup(source)};
    if (!covers[at].target || !covers[at].source) _exit(1);
}

void read_covers_from(int log) { cover_log = log; }

/* The holder appends a verb, a target, NUL, a source and NUL, and then counts the bytes. The verb
 * is "+" to cover, "!" to cover a hidden file, or "-" to uncover. */
void update_covers(void) {
    size_t size = counters->covers - log_read;
    if (!size) return;
    char *text = malloc(size);
    if (!text || pread(cover_log, text, size, sizeof *counters + log_read) != (ssize_t)size) _exit(1);
    for (char *at = text, *source; at < text + size; at = source + strlen(source) + 1) {
        change_cover(*at, at + 1, source = at + strlen(at) + 1);
        if (*at == '!') follow_hidden(at + 1, source);
    }
    log_read += size;
    free(text);
}

/* The innermost cover at or above `path`, in its tree. */
static const struct cover *cover_holding(const char *path, const struct tree *tree) {
    update_covers();
    for (size_t length = strlen(path); cover_count && length && length >= tree->length;) {
        bool is_found;
        size_t at = position(path, length, &is_found);
        if (is_found) return &covers[at];
        while (path[--length] != '/') continue;
    }
    return NULL;
}

/* Opens the folder that holds `name`, which lies below `top`. */
static long open_parent(int top, char *name) {
    char *slash = strrchr(name, '/');
    if (!slash) return result_of(dup(top));
    *slash = '\0';
    long parent = result_of(open_with(top, name, O_PATH | O_DIRECTORY, NO_SYMLINKS | BENEATH));
    *slash = '/';
    return parent;
}

static long look_at_leaf(struct place *place) {
    place->exists = !fstatat(place->view_folder, place->view_leaf, &place->facts, AT_SYMLINK_NOFOLLOW);
    return place->exists || errno == ENOENT ? 0 : -errno;
}

/* Makes the place show what a cover has at `rest`. False if that does not exist. */
static long look_through(struct place *place, const char *source, const char *rest) {
    int length = snprintf(place->cover, sizeof place->cover, "%s%s", source, rest);
    if (length >= (int)sizeof place->cover) return -ENAMETOOLONG;
    long folder = open_parent(site_folder, place->cover);
    if (folder < 0) return folder;
    close(place->view_folder);
    place->view_folder = folder;
    place->view_leaf = strrchr(place->cover, '/') ? strrchr(place->cover, '/') + 1 : place->cover;
    return look_at_leaf(place);
}

/* As a mount does, a cover goes with the name that it lies on. The holder removes a shadow that it
 * has done with, and then that cover counts no more either. */
static long look_at_covered(struct place *place, const struct cover *cover) {
    struct stat facts;
    if (!place->exists) return 0;
    if (!*cover->source) return place->exists = false, 0;
    bool is_spent = fstatat(site_folder, cover->source, &facts, AT_SYMLINK_NOFOLLOW) && errno == ENOENT;
    return is_spent ? 0 : look_through(place, cover->source, "");
}

/* Fills in a place from its path. A link on the way gives ELOOP, and a missing leaf is no error. */
long look(struct place *place, bool only_reads) {
    release(place);
    char *path = place->path;
    const struct tree *tree = tree_holding(path);
    char *name = path + tree->length + !!path[tree->length];
    place->name = name, place->exists = false;
    place->leaf = place->view_leaf = *name ? strrchr(path, '/') + 1 : tree->top_leaf;
    if (*name && strcmp(tree->top_leaf, ".")) return -ENOTDIR;
    long result = tree->is_proc ? check_process_path(name) : 0;
    if (result) return result;
    if (tree->has_devices && *name && !is_own_terminal(name)) return -ENOENT;

    const struct cover *cover = cover_holding(path, tree);
    const char *rest = cover ? path + strlen(cover->target) : "";
    if (*rest) {
        result = *cover->source ? look_through(place, cover->source, rest) : -ENOENT;
    } else if ((result = open_parent(tree->top, name)) >= 0) {
        place->view_folder = result;
        if (tree->writable && !only_reads && (place->folder = dup(result)) < 0) return -errno;
        result = look_at_leaf(place) ?: cover ? look_at_covered(place, cover) : 0;
    }
    const char *table = tree->is_proc && place->exists ? place->leaf : "";
    if (!strcmp(table, "mountinfo") || !strcmp(table, "mounts")) result = look_through(place, table, "");
    if (!result) place->tree = tree;
    return result;
}

static bool starts_with(const char *path, const char *folder, size_t length) {
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

bool holds_tree(const char *path) {
    for (const struct tree *tree = trees; tree < trees + tree_count; tree++)
        if (starts_with(tree->path, path, strlen(path))) return true;
    return false;
}

static bool replace_start(char *path, size_t length, const char *with) {
    size_t new_length = strlen(with), rest = strlen(path + length);
    if (new_length + rest >= PATH_MAX) return false;
    memmove(path + new_length, path + length, rest + 1);
    memcpy(path, with, new_length);
    return true;
}

/* Turns a path of the host into the sandbox's name for it. False if it is shown nowhere. */
bool path_inside(char *path) {
    const struct tree *found = NULL;
    for (const struct tree *tree = trees; tree < trees + tree_count; tree++) {
        if (!starts_with(path, tree->source, tree->source_length)) continue;
        bool is_better = !found || tree->source_length > found->source_length ||
                         (tree->source_length == found->source_length && !strcmp(tree->path, tree->source));
        if (is_better) found = tree;
    }
    size_t skipped = strlen(site_path);
    if ((!found || found->source_length < skipped) && starts_with(path, site_path, skipped)) {
        update_covers();
        for (const struct cover *cover = covers; path[skipped] && cover < covers + cover_count; cover++) {
            size_t length = strlen(cover->source);
            if (length && starts_with(path + skipped + 1, cover->source, length))
                return replace_start(path, skipped + 1 + length, cover->target);
        }
        return false;
    }
    return found && replace_start(path, found->source_length, found->path);
}
