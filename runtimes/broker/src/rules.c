/* Decides which names the holder is asked about. In doubt it asks, and the holder decides.
 * The rules come from the holder, as texts that each start with their kind; see questions.py. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "broker.h"

enum kind {
    NAME = 'n', PART = 'p', PART_FOLDER = 'f', PACKAGES = 'k', GIT_PART = 'g', GIT_CONFIG = 'c',
    GUARDED_PATH = 'w', HIDDEN_PATH = 'h', PARENT_PATH = 'a', LINKED_INODE = 'i',
    SHADOWED_FOLDER = 'd', UNLISTED = 'u',
};

static char *all_text;
static const char **rules;
static size_t rule_count;

static int compare(const void *one, const void *other) {
    return strcasecmp(*(const char *const *)one, *(const char *const *)other);
}

/* Takes ownership of `text`. It holds the rules, each ended by NUL. */
void load_rules(char *text, size_t size) {
    free(all_text);
    free(rules);
    all_text = text;
    rule_count = 0;
    if (!(rules = calloc(size + 1, sizeof *rules))) abort();
    for (char *rule = text, *end; (end = memchr(rule, '\0', text + size - rule)); rule = end + 1)
        rules[rule_count++] = rule;
    qsort(rules, rule_count, sizeof *rules, compare);
}

/* The first rule of this kind that is not before `text`. */
static size_t position(enum kind kind, const char *text, size_t length) {
    size_t low = 0, high = rule_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = *rules[middle] - (char)kind ?: strncasecmp(rules[middle] + 1, text, length);
        if (order < 0) low = middle + 1;
        else high = middle;
    }
    return low;
}

static bool has_rule(enum kind kind, const char *text, size_t length) {
    size_t at = position(kind, text, length);
    return at < rule_count && *rules[at] == (char)kind &&
           !strncasecmp(rules[at] + 1, text, length) && !rules[at][length + 1];
}

static bool has_number(enum kind kind, uint64_t number) {
    char text[24];
    return has_rule(kind, text, snprintf(text, sizeof text, "%llu", (unsigned long long)number));
}

bool is_guarded_inode(const struct stat *facts) {
    return S_ISREG(facts->st_mode) && facts->st_nlink > 1 && has_number(LINKED_INODE, facts->st_ino);
}

bool is_shadowed_folder(const struct stat *facts) {
    return has_number(SHADOWED_FOLDER, facts->st_ino);
}

bool is_unlisted(const struct stat *folder, const char *leaf) {
    char text[NAME_MAX + 32];
    snprintf(text, sizeof text, "%llu/%s", (unsigned long long)folder->st_ino, leaf);
    size_t at = position(UNLISTED, text, strlen(text));
    return at < rule_count && *rules[at] == UNLISTED && !strcmp(rules[at] + 1, text);
}

bool has_shadows(void) {
    size_t at = position(SHADOWED_FOLDER, "", 0);
    return at < rule_count && *rules[at] == SHADOWED_FOLDER;
}

struct part {
    const char *text;
    size_t length;
};

static bool is(struct part part, const char *word) {
    return strlen(word) == part.length && !strncasecmp(part.text, word, part.length);
}

static bool is_listed(enum kind kind, struct part part) {
    return has_rule(kind, part.text, part.length);
}

/* A file system that ignores case may take such a name for a plain one: K for the kelvin sign. */
static bool is_beyond_ascii(struct part part) {
    for (size_t i = 0; i < part.length; i++)
        if (part.text[i] & 0x80) return true;
    return false;
}

/* A part's rule is "FOLDER/START", and matches every name in that folder that starts so. */
static bool is_protected_part(struct part folder, struct part part) {
    for (size_t at = position(PART, "", 0); at < rule_count && *rules[at] == PART; at++) {
        const char *rule = rules[at] + 1, *start = strchr(rule, '/');
        if (!start || (size_t)(start++ - rule) != folder.length) continue;
        if (!strncasecmp(rule, folder.text, folder.length) && strlen(start) <= part.length &&
            !strncasecmp(start, part.text, strlen(start)))
            return true;
    }
    return is_beyond_ascii(part);
}

static bool lies_beside(const char *path, struct part part, const char *neighbour) {
    static char other[PATH_MAX + NAME_MAX + 16];
    struct stat facts;
    snprintf(other, sizeof other, "%.*s%s", (int)(part.text - path), path, neighbour);
    return !lstat(other, &facts) || (errno != ENOENT && errno != ENOTDIR);
}

static unsigned classify_as_git_part(struct part above, struct part part) {
    const char *rest = part.text + part.length;
    if (is(part, "refs"))
        return !*rest || (!strncasecmp(rest, "/heads", 6) && !is(above, "logs")) ? GUARDED : 0;
    if (is(part, "objects")) return *rest ? 0 : GUARDED;
    if (is(part, "worktrees")) return *rest ? IN_GIT | IN_WORKTREE : GUARDED;
    if (is_listed(GIT_CONFIG, part) || is_beyond_ascii(part)) return GUARDED | SECRET;
    return is_listed(GIT_PART, part) ? GUARDED : 0;
}

/* Git takes any folder with a repository's files for one, whatever its name. */
static unsigned classify_in_git(const char *path, struct part above, struct part part,
                                unsigned so_far) {
    if (is(part, "HEAD") && !part.text[part.length]) return GUARDED;
    unsigned kinds = classify_as_git_part(above, part);
    if (!kinds || so_far & IN_GIT) return kinds;
    if (is(part, "worktrees")) return lies_beside(path, part, "objects") ? kinds : 0;
    return lies_beside(path, part, "HEAD") || lies_beside(path, part, "worktrees") ? kinds : 0;
}

static unsigned classify_by_name(struct part above, struct part part) {
    bool is_last = !part.text[part.length];
    if (is_listed(PACKAGES, part)) return is_last ? 0 : IN_PACKAGE;
    if (is_listed(NAME, part) || (is_last && is_listed(PART_FOLDER, part))) return GUARDED;
    return is_listed(PART_FOLDER, above) && is_protected_part(above, part) ? GUARDED : 0;
}

/* `path` is absolute, lies in `tree`, and has no link, "." or ".." in it. */
unsigned classify(const struct tree *tree, const char *path) {
    struct part above = {tree->context, strlen(tree->context)};
    unsigned kinds = is(above, ".git") ? IN_GIT : 0;
    for (const char *at = path + tree->length; *at;) {
        struct part part = {at + 1, strchrnul(at + 1, '/') - at - 1};
        at = part.text + part.length;
        if (has_rule(GUARDED_PATH, path, at - path)) kinds |= GUARDED;
        if (has_rule(HIDDEN_PATH, path, at - path)) kinds |= GUARDED | SECRET;
        if (*part.text == '.' && is_beyond_ascii(part)) kinds |= GUARDED | SECRET;
        if (is(part, ".git")) kinds |= *at ? IN_GIT : IN_GIT | GUARDED;
        kinds |= classify_in_git(path, above, part, kinds);
        if (!(kinds & IN_PACKAGE)) kinds |= classify_by_name(above, part);
        above = part;
    }
    return has_rule(PARENT_PATH, path, strlen(path)) ? kinds | GUARDED : kinds;
}

/* Whether a folder that holds this name, at any depth, needs the holder in order to move. */
bool is_watched_leaf(const char *leaf) {
    struct part part = {leaf, strlen(leaf)};
    return is(part, ".git") || is(part, "HEAD") || is(part, "worktrees") ||
           is_listed(NAME, part) || is_listed(PART_FOLDER, part) || (*leaf == '.' && is_beyond_ascii(part));
}
