// work MILLISECONDS [COMMAND...]: spins in the function NAME, and then becomes COMMAND.
// With other values of NAME and LOCALS it has other names and unwind rules at the same addresses.
// HOLDS names a variable whose value it keeps on its stack.
#include "workload.h"

#ifndef NAME
#define NAME work
#endif
#ifndef LOCALS
#define LOCALS 200
#endif

FRAME void NAME(double milliseconds) {
    char locals[LOCALS];
#ifdef HOLDS
    snprintf(locals, sizeof locals, "%s", getenv(HOLDS));
#endif
    __asm__ volatile("" : : "r"(locals) : "memory");
    WORK(milliseconds);
}

// The way in when this is built as a library.
FRAME void enter(double milliseconds) { NAME(milliseconds); }

FRAME int main(int argc, char **argv) {
    CHECK(argc >= 2);
    NAME(atof(argv[1]));
    if (argc > 2) CHECK(execvp(argv[2], argv + 2) == 0);
    return 0;
}
