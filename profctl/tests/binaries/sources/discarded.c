/* Long enough that, from address 0, it would cover the code that the linker keeps. */
extern volatile int sink;

#define TIMES_8(code) code code code code code code code code
static inline __attribute__((always_inline)) void discarded_inline(void) {
    TIMES_8(TIMES_8(TIMES_8(TIMES_8(sink = 1;))))
}

void discarded(void) { discarded_inline(); }
