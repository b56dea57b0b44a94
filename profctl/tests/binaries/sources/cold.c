#include "chain.h"

volatile int sink;

__attribute__((cold, noinline)) void complain(void) { sink = -1; }

__attribute__((noinline)) void split(int value) {
    if (value == 49) {
        complain();
        leaf(value); /* in split */
        complain();
    }
    sink = value;
}

int main(void) { split(sink); }
