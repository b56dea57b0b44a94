// periodic HERTZ DUTY SECONDS: works for that share of each period, on an exact grid of the clock.
// Prints the CPU time that the kernel has counted for it.
#include <sys/resource.h>

#include "workload.h"

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static long long nanoseconds(struct timeval time) {
    return time.tv_sec * 1000000000LL + time.tv_usec * 1000LL;
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    long long period = 1e9 / atof(argv[1]), end = now() + atof(argv[3]) * 1e9;
    long long work = period * atof(argv[2]);
    for (long long start = now(); start < end; start += period) {
        struct timespec wake = {start / 1000000000, start % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
        while (now() < start + work)
            for (int round = 0; round < 5000; round++) __asm__ volatile("");
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    report("main", nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime));
    return 0;
}
