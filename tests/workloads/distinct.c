// Spins for ever, nearly each time in another stack of 200 frames.
#include "workload.h"

void right(unsigned path, int depth);

#define BRANCH(name)                                          \
    FRAME void name(unsigned path, int depth) {               \
        unsigned rest = depth > 20 ? path : path / 2;         \
        if (!depth)                                           \
            for (volatile int turn = 0; turn < 20000; turn++) \
                ;                                             \
        else if (path & 1) right(rest, depth - 1);            \
        else left(rest, depth - 1);                           \
    }

BRANCH(left)
BRANCH(right)

FRAME int main(void) {
    for (;;) left(rand(), 195);
}
