// Calls realigned.s, from a frame that is found only if the frame pointer is restored.
#include <alloca.h>

typedef void kernel(long rounds, void (*callee)(void));
kernel kept_in_bx, kept_in_r13, kept_in_a_scratch_register, kept_in_a_slot;
kernel with_a_spilled_frame_pointer, saving_late;

static kernel *volatile kernels[] = {
    kept_in_bx,     kept_in_r13, kept_in_a_scratch_register, with_a_spilled_frame_pointer,
    kept_in_a_slot, saving_late,
};
static void *volatile sink;

static void callee(void) { sink = 0; }

int main(int count, char **arguments) {
    sink = alloca(count);
    for (unsigned i = 0; i < sizeof kernels / sizeof *kernels; i++) kernels[i](300, callee);
}
