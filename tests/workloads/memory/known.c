// Takes known amounts of memory in known functions. `known MODE [SECONDS]` then waits that long.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PAGE 4096
#define OWN __attribute__((noipa))

static void *blocks[1024];

OWN static void *touch(void *block, size_t size) {
    for (size_t at = 0; at < size; at += PAGE / 2) ((volatile char *)block)[at] = 1;
    return block;
}

static char *map(size_t size, int flags, int advice) {
    char *start = mmap(NULL, size + 2 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    start += -(size_t)start % (2 * MIB);
    mmap(start, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED | MAP_ANONYMOUS, -1, 0);
    madvise(start, size, advice);
    return start;
}

// 100 MiB.
OWN static void large(void) {
    for (int i = 0; i < 100; i++) touch(malloc(MIB), MIB);
}

// 64 MiB.
OWN static void *small(void *unused) {
    for (size_t i = 0; i < 64 * MIB / 4000; i++) touch(i % 2 ? malloc(4000) : calloc(40, 100), 4000);
    return unused;
}

// 40 MiB.
OWN static void aligned(void) {
    for (int i = 0; i < 1280; i++) {
        void *block = NULL;
        if (posix_memalign(&block, 64, MIB / 64) == 0) touch(block, MIB / 64);
        touch(realloc(NULL, MIB / 64), MIB / 64);
    }
}

// 50 MiB, none of which stays.
OWN static void freed(void) {
    for (int i = 0; i < 1024; i++) blocks[i] = touch(malloc(50 << 10), 50 << 10);
    for (int i = 0; i < 1024; i++) free(blocks[i]);
}

// 200 MiB, in the same few pages.
OWN static void churn(void) {
    for (size_t i = 0; i < 200 * MIB / 8000; i++) free(touch(malloc(8000), 8000));
}

// 64 MiB each.
OWN static void huge(void) { blocks[0] = touch(map(64 * MIB, MAP_PRIVATE, MADV_HUGEPAGE), 64 * MIB); }
OWN static void populated(void) { blocks[0] = map(64 * MIB, MAP_PRIVATE | MAP_POPULATE, MADV_NORMAL); }
OWN static void shared(void) { blocks[0] = touch(map(64 * MIB, MAP_SHARED, MADV_NOHUGEPAGE), 64 * MIB); }

// 1 to 3 of 400 MiB, with a period that divides the kernel's batches.
OWN static void one(char *page) { blocks[0] = touch(page, PAGE); }
OWN static void three(char *pages) { blocks[0] = touch(pages, 3 * PAGE); }
OWN static void alternate(void) {
    char *start = map(400 * MIB, MAP_PRIVATE, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < 400 * MIB; at += 4 * PAGE) one(start + at), three(start + at + PAGE);
}

OWN static void leak(void) {
    for (;; usleep(5000)) touch(malloc(MIB), MIB);
}

// 8 MiB, which is reallocated all the time, and 4 MiB whose reallocation fails.
OWN static void moved(size_t more) { blocks[0] = realloc(blocks[0], 8 * MIB + more); }
OWN static void unmoved(void) { blocks[1] = realloc(malloc(4 * MIB), (size_t)1 << 60); }
static void reallocate(void) {
    unmoved();
    for (size_t turn = 0; turn < 100000; turn++) moved(turn % 2 * PAGE), usleep(1000);
}

int main(int count, char **arguments) {
    if (strcmp(arguments[1], "asked") == 0) puts("ready"), fflush(stdout), getchar();
    if (strcmp(arguments[1], "reallocate") == 0) reallocate();
    if (strcmp(arguments[1], "leak") == 0) leak();
    if (strcmp(arguments[1], "pages") == 0) {
        huge(), populated(), shared(), alternate();
    } else if (strcmp(arguments[1], "large") == 0) {
        large();
    } else {
        pthread_t thread;
        pthread_create(&thread, NULL, small, NULL), pthread_join(thread, NULL);
        large(), aligned(), churn(), freed();
    }
    puts("done"), fflush(stdout);
    sleep(count > 2 ? atoi(arguments[2]) : 0);
}
