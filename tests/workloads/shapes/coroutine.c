// Works on a stack that makecontext set up.
#include <ucontext.h>

#include "../workload.h"

FRAME void leaf(void) { WORK(400); }

FRAME void coroutine(void) { leaf(); }

FRAME int main(void) {
    static ucontext_t outside, inside;
    CHECK(!getcontext(&inside));
    inside.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    inside.uc_link = &outside;
    makecontext(&inside, coroutine, 0);
    CHECK(!swapcontext(&outside, &inside));
    return 0;
}
