/* Reads the plain forms of `exec`'s arguments. Python reads the rest, and reports every mistake. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client.h"

static const struct {
    const char *flag;
    char tag;
} options[] = {
    {"-c", 'c'},     {"-e", 'e'}, {"--env", 'e'},     {"-u", 'u'},    {"--user", 'u'},
    {"--cwd", 'w'},  {"-w", 'w'}, {"--workdir", 'w'}, {"--timeout", 't'},
};

void add_field(struct request *request, char tag, const char *text) {
    size_t size = strlen(text) + 1;
    if (!(request->fields = realloc(request->fields, request->size + 1 + size))) {
        perror("fumehood");
        exit(FAILED);
    }
    request->fields[request->size] = tag;
    memcpy(request->fields + request->size + 1, text, size);
    request->size += 1 + size;
}

/* `entry` is KEY=VALUE, or KEY, which passes on the caller's own value if there is one. */
static bool add_variable(struct request *request, const char *entry) {
    if (!*entry || *entry == '=') return false;
    char *own = NULL;
    if (!strchr(entry, '=')) {
        const char *value = getenv(entry);
        if (!value) return true;
        if (asprintf(&own, "%s=%s", entry, value) < 0) return false;
    }
    add_field(request, 'e', own ? own : entry);
    free(own);
    return true;
}

/* Returns how many words the option took, or 0 if it is not a plain one. */
static int add_option(struct request *request, char **words, bool *has_script) {
    if (!strcmp(*words, "-i") || !strcmp(*words, "--interactive")) return 1;
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        size_t length = strlen(options[i].flag);
        if (strncmp(*words, options[i].flag, length)) continue;
        bool is_joined = length > 2 && words[0][length] == '=';
        if (!is_joined && words[0][length]) continue;
        const char *value = is_joined ? *words + length + 1 : words[1];
        if (!value || !strcmp(value, "--")) return 0;
        if (options[i].tag != 'e') add_field(request, options[i].tag, value);
        else if (!add_variable(request, value)) return 0;
        *has_script |= options[i].tag == 'c';
        return is_joined ? 1 : 2;
    }
    return 0;
}

/* Such a name is safe both in a path and in JSON. */
static bool is_name(const char *word) {
    const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    return *word && *word != '.' && strlen(word) < 64 && !word[strspn(word, allowed)];
}

bool parse_exec(char **words, struct request *request) {
    bool has_script = false;
    while (*words) {
        if (request->name && !strcmp(*words, "--")) {
            words++;
            break;
        }
        if (**words == '-') {
            int taken = add_option(request, words, &has_script);
            if (!taken) return false;
            words += taken;
        } else if (request->name) {
            break;
        } else {
            request->name = *words++;
        }
    }
    if (!request->name || !is_name(request->name) || has_script == (*words != NULL)) return false;
    for (; *words; words++) add_field(request, 'a', *words);
    return true;
}
