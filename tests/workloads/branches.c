// branches STACKS: spins for ever in one of this many stacks of 35 frames, a millisecond in each.
#include "workload.h"

enum { DEPTH = 31 };

void right(unsigned path, int depth);

FRAME void leaf(void) { spin(1); }

#define BRANCH(name)                                   \
    FRAME void name(unsigned path, int depth) {        \
        if (depth == DEPTH) leaf();                    \
        else if (path & 1) right(path / 2, depth + 1); \
        else left(path / 2, depth + 1);                \
    }

BRANCH(left)
BRANCH(right)

FRAME int main(int count, char **arguments) {
    CHECK(count == 2);
    srand(getpid());
    for (;;) left(rand() % atoi(arguments[1]), 2);
}
