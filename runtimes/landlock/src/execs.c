/* Running programs. The kernel looks a script's interpreter up on the host, and gives it the path
 * that was run. Where either would be wrong inside, the guest's `script` is run in between. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "landlock.h"

enum { FIRST_LINE = 256, FACCESSAT2 = 439 };

struct script {
    char line[FIRST_LINE + 1], path[PATH_MAX];
    const char *interpreter, *argument;
};

/* Splits the first line as the kernel does: an interpreter, and at most one argument. */
static bool read_script(const struct place *place, struct script *script) {
    int fd = open_in_view(place, O_RDONLY);
    ssize_t size = read(fd, script->line, FIRST_LINE);
    close(fd);
    if (size < 3 || memcmp(script->line, "#!", 2)) return false;
    script->line[size] = '\0';
    char *end = strchrnul(script->line, '\n');
    while (end[-1] == ' ' || end[-1] == '\t') end--;
    *end = '\0';
    char *name = script->line + 2 + strspn(script->line + 2, " \t"), *gap = name + strcspn(name, " \t");
    script->interpreter = name, script->argument = gap + strspn(gap, " \t");
    *gap = '\0';
    return *name;
}

/* The kernel runs a script that names the guest, and holds the real one's words after that line. */
static long path_through_guest(const struct request *request, const void *subject, char *path) {
    const struct script *script = subject;
    long guest = put_descriptor(request, guest_program, 0, -1);
    int words = guest < 0 ? -1 : memfd_create("script", 0);
    if (words < 0) return guest < 0 ? guest : -errno;
    dprintf(words, "#!/proc/self/fd/%ld script\n%s%c%s%c%s%c", guest, script->interpreter, 0, script->argument, 0,
            script->path, 0);
    int readable = open(path_of_descriptor(words), O_RDONLY);
    close(words);
    long number = put_descriptor(request, readable, 0, -1);
    close(readable);
    sprintf(path, "/proc/self/fd/%ld", number);
    return number < 0 ? number : 0;
}

static long check_program(const struct place *place) {
    if (!place->exists) return -ENOENT;
    if (!S_ISREG(place->facts.st_mode)) return S_ISLNK(place->facts.st_mode) ? -ELOOP : -EACCES;
    if (!place->tree) return 0;
    /* The broker could not read the calls of a program that its user may run but not read. */
    return result_of(syscall(FACCESSAT2, place->view_folder, place->view_leaf, R_OK | X_OK, AT_SYMLINK_NOFOLLOW));
}

long handle_any_exec(const struct request *request, struct place *place, struct place *other) {
    static struct script script;
    struct request given = *request;
    given.at_flags = request->call->folder == NONE ? 0 : request->arguments[4];
    if (request->thread == guest_pid) return CONTINUE; /* the launcher, as it becomes the guest */
    long result = locate_first(&given, place, given.at_flags & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOW_LINK) ?: check_program(place);
    if (result) return result;
    if (!place->tree || !read_script(place, &script)) return leave_to_kernel(request, place);

    if (read_text(request, request->arguments[request->call->path], script.path, PATH_MAX)) return -EFAULT;
    result = walk_to(request, other, AT_FDCWD, script.interpreter, FOLLOW_LINK) ?: check_program(other);
    if (result) return result;
    bool is_as_on_host = kernel_finds(request, script.path, &place->facts) && kernel_finds(request, script.interpreter, &other->facts);
    if (is_as_on_host && !request->spare) return CONTINUE;
    if (*script.path != '/' && request->folder != AT_FDCWD) snprintf(script.path, PATH_MAX, "%.4095s", place->path);
    return redirect(request, path_through_guest, &script);
}
