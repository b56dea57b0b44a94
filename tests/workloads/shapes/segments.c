// Calls from one executable segment into another, which the linker is told to put far away.
#include "../workload.h"

FRAME void leaf(void) { WORK(400); }

FRAME __attribute__((section(".far"))) void far(void) { leaf(); }

FRAME int main(void) {
    far();
    return 0;
}
