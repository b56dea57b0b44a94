// Leaves frames without returning: by longjmp, by switching contexts, and by unwinding.
#include <alloca.h>
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unwind.h>

#define OWN_FRAME __attribute__((noipa))

static jmp_buf target;
static ucontext_t outside, inside;
static void *volatile sink;
static volatile int size = 24, cleanups;

OWN_FRAME static void jump(void) { longjmp(target, 1); }

static _Unwind_Reason_Code after_two_cleanups(int version, _Unwind_Action actions,
                                              _Unwind_Exception_Class class,
                                              struct _Unwind_Exception *exception,
                                              struct _Unwind_Context *context, void *argument) {
    if (cleanups == 2) jump();
    return _URC_NO_REASON;
}

OWN_FRAME static void unwind(void) {
    static struct _Unwind_Exception exception;
    _Unwind_ForcedUnwind(&exception, after_two_cleanups, NULL);
    abort();
}

static void clean_up(int *guard) { cleanups++; }

OWN_FRAME static void nest(int depth, void (*leave)(void)) {
    __attribute__((cleanup(clean_up))) int guard = 0;
    sink = alloca(size);
    depth > 1 ? nest(depth - 1, leave) : leave();
}

OWN_FRAME static void yield(void) { swapcontext(&inside, &outside); }

static void coroutine(void) {
    nest(2, yield);
    sink = NULL;
}

int main(void) {
    if (!setjmp(target)) nest(2, jump);
    if (!setjmp(target)) nest(2, unwind);

    static char stack[1 << 16];
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    makecontext(&inside, coroutine, 0);
    swapcontext(&outside, &inside);
    swapcontext(&outside, &inside);
    return cleanups != 4;
}
