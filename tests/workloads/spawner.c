// spawner SECONDS: forks and execs itself, one child at a time, and prints how often in a second.
#include <sys/wait.h>

#include "workload.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    if (count < 2) return 0;
    double start = now(), children = 0;
    for (; now() - start < atof(arguments[1]); children++) {
        if (fork() == 0) CHECK(execl(arguments[0], arguments[0], NULL) == 0);
        CHECK(wait(NULL) > 0);
    }
    printf("%f\n", children / (now() - start));
}
