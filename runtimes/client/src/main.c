#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

/* Opens /dev/null as any closed standard stream, or a socket would become it. */
static void fill_closed_streams(void) {
    for (int descriptor = 0; descriptor <= 2; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) _exit(FAILED);
}

int main(int argc, char **argv) {
    struct request request = {0};
    struct keeper keeper;
    if (argc < 1) return FAILED;
    if (argc > 1 && !strcmp(argv[1], "exec") && parse_exec(argv + 2, &request)) {
        fill_closed_streams();
        if (connect_to_keeper(&request, &keeper)) run_command(&keeper, &request);
    }
    become_python(argv);
}
