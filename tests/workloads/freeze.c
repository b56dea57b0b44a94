// freeze TID: keeps one thread stopped until this program is killed.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "workload.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    pid_t thread = atoi(argv[1]);
    CHECK(ptrace(PTRACE_SEIZE, thread, 0, 0) == 0 && ptrace(PTRACE_INTERRUPT, thread, 0, 0) == 0);
    CHECK(waitpid(thread, NULL, __WALL) == thread && write(1, "frozen\n", 7) == 7);
    pause();
}
