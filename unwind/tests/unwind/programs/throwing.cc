// An exception that passes destructors, is caught and thrown again, and is caught for good.
#include <alloca.h>

#define OWN_FRAME __attribute__((noinline))

static void *volatile sink;
static volatile int size = 24;

struct Guard {
    ~Guard() { sink = this; }
};

OWN_FRAME static void thrower() {
    Guard guard;
    if (size) throw 1;
}

OWN_FRAME static void between() {
    sink = alloca(size);
    try {
        thrower();
    } catch (...) {
        throw;
    }
}

int main() {
    try {
        between();
    } catch (int) {
        return 0;
    }
    return 1;
}
