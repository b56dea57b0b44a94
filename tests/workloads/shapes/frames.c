// frames SHAPE [paced|awaiting]: works in `leaf`, under frames of that shape.
// Paced, it rests most of the time. Awaiting, it starts to count once its input closes.
#include <alloca.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>

#include "../workload.h"

#define KEEP(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

static volatile int hundred = 100;

static int is_paced, awaits_input;

FRAME void leaf(void) {
    if (awaits_input) {
        while (!poll(&(struct pollfd){.events = POLLIN}, 1, 0)) spin(1);
        prctl(PR_SET_NAME, "measured");
    }
    long long spent = 0;
    while (spent < 400e6) {
        spent += spin(2);
        if (is_paced) usleep(8000);
    }
    report(__func__, spent);
}

FRAME void recurse(int depth) {
    if (depth > 1) recurse(depth - 1);
    else leaf();
    KEEP(&depth);
}

FRAME void large(int depth) {
    char bytes[30000];
    KEEP(memset(bytes, depth, sizeof bytes));
    if (depth > 1) large(depth - 1);
    else leaf();
    KEEP(bytes);
}

FRAME void dynamic(int depth) {
    char *bytes = alloca(depth * hundred);
    KEEP(bytes);
    if (depth > 1) dynamic(depth - 1);
    else leaf();
    KEEP(bytes);
}

// With a dynamic frame and an argument on the stack too, gcc loads the CFA from memory.
FRAME void realigned_twice(int a, int b, int c, int d, int e, int f, int on_stack) {
    _Alignas(64) char fixed[64];
    char variable[on_stack];
    KEEP(fixed);
    leaf();
    KEEP(variable);
}

FRAME void realigned(void) {
    _Alignas(128) char bytes[128];
    realigned_twice(1, 2, 3, 4, 5, 6, hundred);
    KEEP(bytes);
}

FRAME _Noreturn void never_returns(void) {
    leaf();
    exit(0);
}

// Its return address is already past its end.
FRAME _Noreturn void ends_in_a_call(void) { never_returns(); }

FRAME void plain(void) {
    leaf();
    KEEP(0);
}

FRAME int main(int argc, char **argv) {
    CHECK(argc >= 2);
    is_paced = argc > 2 && !strcmp(argv[2], "paced");
    awaits_input = argc > 2 && !strcmp(argv[2], "awaiting");
    if (!strcmp(argv[1], "deep")) recurse(1000);
    if (!strcmp(argv[1], "too-deep")) recurse(2000);
    if (!strcmp(argv[1], "large")) large(2);
    if (!strcmp(argv[1], "huge")) large(12);
    if (!strcmp(argv[1], "alloca")) dynamic(3);
    if (!strcmp(argv[1], "realigned")) realigned();
    if (!strcmp(argv[1], "noreturn")) ends_in_a_call();
    if (!strcmp(argv[1], "plain")) plain();
    return 0;
}
