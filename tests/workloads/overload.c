// overload sleepers COUNT: keeps that many processes alive.
// overload forks: forks without end.
// overload binaries COUNT: runs that many distinct programs, round and round.
// overload stacks DEPTH: never has the same stack twice.
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>

#include "workload.h"

// Bytes in the code that are never run. Each copy of this program has other ones.
extern const char serial[], __executable_start[];
__asm__(".text\nserial: .quad 0");

static void announce(void) { CHECK(write(1, "loaded\n", 7) == 7); }

static void sleepers(int count) {
    while (count--) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), pause();
    }
    announce();
    pause();
}

static void forks(void) {
    for (announce();;) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        CHECK(child > 0 && waitpid(child, NULL, 0) == child);
    }
}

static void binaries(long count) {
    int self = open("/proc/self/exe", O_RDONLY);
    for (long run = 0;; run++) {
        long number = run % count;
        char path[32];
        snprintf(path, sizeof path, "./copy%ld", number);
        if (run < count) {
            int copy = open(path, O_WRONLY | O_CREAT | O_EXCL, 0755);
            CHECK(sendfile(copy, self, &(off_t){0}, 1 << 20) > 0);
            CHECK(pwrite(copy, &number, 8, serial - __executable_start) == 8 && close(copy) == 0);
        }
        if (run == count) announce();
        pid_t child = fork();
        if (child == 0) CHECK(execl(path, path, "once", NULL) == 0);
        CHECK(child > 0 && waitpid(child, NULL, 0) == child);
    }
}

// Each call site is a frame of its own.
FRAME void descend(int depth) {
    if (depth == 0) {
        spin(0.2);
    } else if (rand() & 1) {
        descend(depth - 1);
        __asm__ volatile("nop");
    } else {
        descend(depth - 1);
        __asm__ volatile("nop; nop");
    }
}

FRAME int main(int argc, char **argv) {
    CHECK(argc >= 2);
    prctl(PR_SET_NAME, argv[1]);
    if (!strcmp(argv[1], "once")) spin(4);
    if (!strcmp(argv[1], "sleepers")) sleepers(atoi(argv[2]));
    if (!strcmp(argv[1], "forks")) forks();
    if (!strcmp(argv[1], "binaries")) binaries(atol(argv[2]));
    if (!strcmp(argv[1], "stacks"))
        for (announce();;) descend(atoi(argv[2]));
    return 0;
}
