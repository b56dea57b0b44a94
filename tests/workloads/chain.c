// chain [LAPS MILLISECONDS]: spins 35 frames deep, each a function of its own with a frame of its
// own size. Each further lap adds 31 frames.
#include "workload.h"

static int laps = 1;
static double milliseconds = 1e12;

void link30(void);

FRAME void link00(void) {
    if (--laps > 0) link30();
    else spin(milliseconds);
}

#define LINK(number, callee)                              \
    FRAME void link##number(void) {                       \
        char locals[8 * (1##number - 100)];               \
        __asm__ volatile("" : : "r"(locals) : "memory");  \
        link##callee();                                   \
    }
#define TEN_LINKS(tens, next)                                                       \
    LINK(tens##1, tens##0) LINK(tens##2, tens##1) LINK(tens##3, tens##2)            \
    LINK(tens##4, tens##3) LINK(tens##5, tens##4) LINK(tens##6, tens##5)            \
    LINK(tens##7, tens##6) LINK(tens##8, tens##7) LINK(tens##9, tens##8) LINK(next##0, tens##9)

TEN_LINKS(0, 1)
TEN_LINKS(1, 2)
TEN_LINKS(2, 3)

FRAME int main(int count, char **arguments) {
    if (count > 2) laps = atoi(arguments[1]), milliseconds = atof(arguments[2]);
    link30();
    return 0;
}
