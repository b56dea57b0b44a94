// What the C and C++ workloads share.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// A function that stays one frame under its own name.
#ifdef __clang__
#define FRAME __attribute__((noinline, disable_tail_calls))
#else
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

#define INLINE static inline __attribute__((always_inline))

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

INLINE long long thread_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Tells the test how much CPU time was spent in a function, in one write.
INLINE void report(const char *function, long long nanoseconds) {
    char line[128];
    CHECK(write(1, line, snprintf(line, sizeof line, "%s %lld\n", function, nanoseconds)) > 0);
}

// Keeps the CPU busy for this much of the thread's own time, and gives the time really taken.
// A stall of a virtual CPU can count as the thread's time, but has no ticks, so it is left out.
INLINE long long spin(double milliseconds) {
    long long before = thread_nanoseconds(), spent = 0;
    do {
        for (int round = 0; round < 100000; round++) __asm__ volatile("");
        long long taken = thread_nanoseconds() - before;
        before += taken;
        spent += taken < 20000000 ? taken : 1000000;
    } while (spent < milliseconds * 1e6);
    return spent;
}

// Spins in the function that it stands in, and reports that.
#define WORK(milliseconds) report(__func__, spin(milliseconds))
