// Works in assembly that has no tables and realigns its stack, as OpenBLAS's kernels do.
#include "../workload.h"

void kernel(long rounds);
__asm__(".pushsection .text\n .globl kernel\n .type kernel, @function\n kernel:\n"
        "push %rbx\n push %rbp\n mov %rsp, %rbx\n sub $0x7080, %rsp\n and $-4096, %rsp\n"
        "mov %rdi, %rbp\n 1: dec %rbp\n jnz 1b\n"
        "mov %rbx, %rsp\n pop %rbp\n pop %rbx\n ret\n .size kernel, . - kernel\n .popsection");

FRAME int main(void) {
    long long start = thread_nanoseconds();
    while (thread_nanoseconds() - start < 400000000) kernel(1000000);
    report("kernel", thread_nanoseconds() - start);
    return 0;
}
