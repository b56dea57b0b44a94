// Switches to and from a fiber of Boost.Context, through the functions that its headers call.
#include <stddef.h>

typedef struct {
    void *from, *data;
} transfer;

void *make_fcontext(void *top, size_t size, void (*entry)(transfer));
transfer jump_fcontext(void *to, void *data);
transfer ontop_fcontext(void *to, void *data, transfer (*first)(transfer));

static volatile int sink;

__attribute__((noinline)) static void work(void) {
    for (int i = 0; i < 100; i++) sink += i;
}

static transfer on_top(transfer switched) {
    work();
    return switched;
}

static void fiber(transfer switched) {
    for (;;) {
        work();
        switched = jump_fcontext(switched.from, NULL);
    }
}

int main(void) {
    static char stack[1 << 16];
    void *context = make_fcontext(stack + sizeof stack, sizeof stack, fiber);
    for (int round = 0; round < 5; round++) {
        context = jump_fcontext(context, NULL).from;
        context = ontop_fcontext(context, NULL, on_top).from;
    }
}
