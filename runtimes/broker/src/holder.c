/* The broker's questions to the process that holds the sandbox. See questions.py. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "broker.h"

const volatile struct counters *counters;
int shadows_folder;
static struct counters seen;
static bool uses_shadow;

static void transfer(bool sends, void *data, size_t size) {
    for (char *at = data; size;) {
        ssize_t done = sends ? write(STDIN_FILENO, at, size) : read(STDIN_FILENO, at, size);
        if (done <= 0) _exit(0); /* with no holder to decide, nothing more is written */
        at += done, size -= done;
    }
}

void share_counters(int memory) {
    counters = mmap(NULL, sizeof *counters, PROT_READ, MAP_SHARED, memory, 0);
    if (counters == MAP_FAILED) _exit(1);
}

/* Receives the counters, the seccomp listener and the guest's channel. Returns the listener. */
int connect_to_holder(void) {
    int fds[3];
    char byte;
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof fds)];
    struct iovec part = {&byte, 1};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    message.msg_control = room, message.msg_controllen = sizeof room;
    if (recvmsg(STDIN_FILENO, &message, 0) != 1 || !CMSG_FIRSTHDR(&message)) _exit(1);
    memcpy(fds, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fds);
    share_counters(fds[0]);
    close(fds[0]);
    guest_channel = fds[2];
    return fds[1];
}

/* Asks the holder, and returns its verdict. The answer's text, which the caller frees, has a NUL after it. */
static long exchange(enum question question, const char *path, const char *other, int flags,
                     mode_t mode, char **text, size_t *size) {
    static struct {
        uint32_t question, flags, mode, path_length, other_length;
        char texts[2 * sizeof((struct place *)0)->path];
    } sent;
    sent.question = question, sent.flags = flags, sent.mode = mode;
    sent.path_length = strlen(path), sent.other_length = strlen(other);
    char *end = mempcpy(mempcpy(sent.texts, path, sent.path_length), other, sent.other_length);
    transfer(true, &sent, end - (char *)&sent);

    struct { int32_t verdict; uint32_t size; } answer;
    await_holder();
    transfer(false, &answer, sizeof answer);
    if (!(*text = calloc(answer.size + 1ul, 1))) _exit(1);
    transfer(false, *text, *size = answer.size);
    return answer.verdict;
}

static void tell(enum question question) {
    char *text;
    size_t size;
    long verdict = exchange(question, "", "", 0, 0, &text, &size);
    if (verdict < 0 && question <= ASK_SURVEY) _exit(1); /* it would not know what to guard */
    if (question == ASK_RULES) load_rules(text, size);
    else free(text);
}

void ask_to_recover(void) { tell(ASK_RECOVER); }

/* For root, git needs an index that has the owner as it is inside. */
long handle_exec(const struct request *request, struct place *place, struct place *other) {
    (void)other;
    uint64_t address = request->arguments[request->call->path];
    if (!counters->git || read_text(request, address, place->path, PATH_MAX)) return CONTINUE;
    const char *slash = strrchr(place->path, '/');
    if (slash && !strcmp(slash, "/git")) tell(ASK_GIT);
    return CONTINUE;
}

void update_rules(bool before_write) {
    if (before_write && seen.survey != counters->survey) {
        seen.survey = counters->survey;
        tell(ASK_SURVEY);
    }
    if (seen.rules != counters->rules) {
        seen.rules = counters->rules;
        tell(ASK_RULES);
    }
}

/* When the host renames a hidden file, the mount that hides it moves along. */
static bool is_covered(const struct place *place) {
    struct stat real;
    return place->exists && !S_ISDIR(place->facts.st_mode) &&
           !fstatat(place->folder, place->leaf, &real, AT_SYMLINK_NOFOLLOW) && !is_same_file(&real, &place->facts);
}

/* Returns an error, PROCEED or DONE, or USE_SHADOW with the place changed to that shadow. */
long ask(enum question question, struct place *place, const char *other, int flags, mode_t mode) {
    static char *text;
    size_t size;
    free(text);
    long verdict = exchange(question, place->path, other, flags, masked(mode), &text, &size);
    if (verdict == PROCEED && question != ASK_READ && place->exists) {
        view->look_again(place);
        if (is_covered(place)) return -EBUSY;
    }
    if (verdict != USE_SHADOW) return verdict;
    uses_shadow = true;
    if (place->folder >= 0) close(place->folder);
    place->leaf = text;
    place->folder = dup(shadows_folder);
    return verdict;
}

/* What the rules say of a place that is about to be changed. */
unsigned kinds_of(const struct place *place) {
    if (place->tree->is_own) return 0;
    update_rules(true);
    bool is_odd = (place->exists && is_guarded_inode(&place->facts)) || is_covered(place);
    return classify(place->tree, place->path) | (is_odd ? GUARDED : 0);
}

/* The holder leaves a shadow alone until the call that uses it has been made. */
void finish_with_shadow(void) {
    if (uses_shadow) transfer(true, ".", 1);
    uses_shadow = false;
}
