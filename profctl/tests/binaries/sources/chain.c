/* `mark` lies in `leaf`, which is inlined into `middle`, which is inlined into `outer`. */
#include "chain.h"

volatile int sink;

INLINED void middle(int value) {
    sink = 2 * value;
    leaf(value); /* in middle */
}

__attribute__((noinline)) static void outer(int value) {
    middle(value); /* in outer */
#ifdef VARIANT
    sink = VARIANT;
#endif
}

int main(void) {
    outer(sink);
    return 0;
}
