// Loops that do nothing but use memory. Each prints the median seconds that a pass takes.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void faults(void) {
    volatile char *pages = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, 16 * MIB, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < 16 * MIB; at += 4096) pages[at] = 1;
    munmap((void *)pages, 16 * MIB);
}

static void reclaim(void) {
    static volatile char *pages;
    if (!pages) pages = mmap(NULL, 256 * MIB, PROT_READ, MAP_PRIVATE, open("sparse", O_RDONLY), 0);
    for (size_t at = 0; at < 256 * MIB; at += 4096) pages[at];
}

static void allocate(void) {
    static void *blocks[1024];
    for (size_t i = 0; i < 1000000; i++) free(blocks[i % 1024]), blocks[i % 1024] = malloc(16 + i % 500);
}

static int compare(const void *one, const void *other) { return *(double *)one < *(double *)other ? -1 : 1; }

int main(int count, char **arguments) {
    if (count < 2 || strcmp(arguments[1], "rest") == 0) return memset(malloc(8 * MIB), 1, 8 * MIB), pause();
    void (*pass)(void) = strcmp(arguments[1], "faults") == 0 ? faults : strcmp(arguments[1], "reclaim") == 0 ? reclaim : allocate;
    double times[1000], began = now();
    int passes = 0;
    for (double start = began; passes < 1000 && start < began + 0.1; start += times[passes++]) pass(), times[passes] = now() - start;
    qsort(times, passes, sizeof *times, compare);
    printf("%f\n", times[passes / 2]);
}
