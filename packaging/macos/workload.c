/* Spends a second of CPU time in a leaf without a frame, and another in a system call. */
#include <time.h>
#include <unistd.h>

static volatile unsigned sink;

static inline __attribute__((always_inline)) void step(void) {
    sink = 31 * sink + 7;
}

__attribute__((noinline)) static void spin(void) {
    for (int round = 0; round < 1000000; round++) step();
}

__attribute__((noinline)) static void compute(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC; clock() < end;) spin();
}

__attribute__((noinline)) static void call_the_kernel(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC; clock() < end;)
        for (int round = 0; round < 10000; round++) sink = getppid();
}

int main(void) {
    compute();
    call_the_kernel();
    return 0;
}
