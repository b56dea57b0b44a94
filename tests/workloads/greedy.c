// greedy forks|remaps: runs for ever under a large stack, in a way that makes each sample miss.
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

extern char __executable_start[];

// Replaces this function's first page with itself.
FRAME void remap(int executable) {
    char *page = (char *)((size_t)remap & -4096);
    int flags = MAP_PRIVATE | MAP_FIXED;
    CHECK(mmap(page, 4096, PROT_READ | PROT_EXEC, flags, executable, page - __executable_start) == page);
}

FRAME void storm(int forks) {
    int executable = open("/proc/self/exe", O_RDONLY);
    for (;;) {
        if (!forks) remap(executable), spin(20);
        else if (fork() == 0) spin(1), _exit(0);
        else wait(NULL);
    }
}

FRAME int main(int argc, char **argv) {
    char large[240 << 10];
    memset(large, 1, sizeof large);
    __asm__ volatile("" : : "r"(large) : "memory");
    CHECK(argc == 2 && write(1, "storming\n", 9) == 9);
    storm(strcmp(argv[1], "forks") == 0);
}
