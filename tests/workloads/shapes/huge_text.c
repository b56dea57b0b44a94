// Moves its own code onto anonymous huge pages, as databases and runtimes do, and then works.
#define _GNU_SOURCE
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "../workload.h"

#define HUGE_PAGE (2 << 20)

extern char _init[], etext[];

FRAME void leaf(void) { WORK(400); }

FRAME int main(void) {
    // The linker is told to align segments, so the code has this huge page to itself.
    char *text = (char *)((uintptr_t)_init & -HUGE_PAGE);
    char *room = mmap(NULL, 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(room != MAP_FAILED);
    char *copy = (char *)((uintptr_t)(room + HUGE_PAGE - 1) & -HUGE_PAGE);
    madvise(copy, HUGE_PAGE, MADV_HUGEPAGE);
    memcpy(copy, text, etext - text);
    CHECK(!mprotect(copy, HUGE_PAGE, PROT_READ | PROT_EXEC));
    CHECK(mremap(copy, HUGE_PAGE, HUGE_PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, text) == text);
#ifdef PROTECT_IN_PLACE
    // Unlike the move, this makes the kernel report anonymous code.
    CHECK(!mprotect(text, HUGE_PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
    CHECK(!mprotect(text, HUGE_PAGE, PROT_READ | PROT_EXEC));
#endif
    report("moved", 0);
    leaf();
    getchar();
    leaf();
    return 0;
}
