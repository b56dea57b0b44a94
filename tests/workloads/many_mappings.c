// many_mappings COUNT file|anonymous: maps that many pages as code, and then keeps running in all
// the anonymous ones, or in the C library.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

__attribute__((noinline)) static void returns(void) { __asm__ volatile(""); }

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int pages = atoi(arguments[1]), is_file = !strcmp(arguments[2], "file");
    int file = is_file ? open("/proc/self/exe", O_RDONLY) : -1;
    void **code = calloc(pages, sizeof *code);
    for (int page = 0; page < pages; page++) {
        // Neighbours with the same protection would be merged.
        int protection = PROT_READ | PROT_WRITE | PROT_EXEC;
        code[page] = mmap(NULL, 4096, protection, MAP_PRIVATE | (is_file ? 0 : MAP_ANONYMOUS), file, 0);
        if (code[page] == MAP_FAILED) return perror("mmap"), 1;
        if (is_file) continue;
        memcpy(code[page], (void *)returns, 16);
        __builtin___clear_cache(code[page], (char *)code[page] + 16);
        if (page % 2) mprotect(code[page], 4096, PROT_READ | PROT_EXEC);
    }
    puts("mapped");
    fflush(stdout);
    for (;;) ((void (*)(void))(is_file ? (void *)returns : code[rand() % pages]))(), rand();
}
