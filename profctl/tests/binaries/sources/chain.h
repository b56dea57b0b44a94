/* A label that tells the tests where an instruction went. */
#define MARK(name) __asm__ volatile(".globl " #name "\n.hidden " #name "\n" #name ": nop")
#define INLINED static inline __attribute__((always_inline))

extern volatile int sink;

INLINED void leaf(int value) {
    sink = value;
    MARK(mark); /* in leaf */
    sink = value + 1;
}
