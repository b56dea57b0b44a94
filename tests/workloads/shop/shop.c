// shop PRODUCTS: serves requests for a second. With many products, `in_stock` is the regression.
#include "../workload.h"

static volatile unsigned catalog[400000];

FRAME unsigned in_stock(unsigned products, unsigned wanted) {
    unsigned found = 0;
    for (unsigned at = 0; at < products; at++) found += catalog[at] == wanted; // hot
    return found;
}

FRAME unsigned render(unsigned state) {
    for (int round = 0; round < 50000; round++) state = state * state + round;
    return state;
}

FRAME unsigned serve(unsigned products, unsigned state) { return render(state + in_stock(products, state)); }

FRAME int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (unsigned state = 1; thread_nanoseconds() < 1000000000;) state = serve(atoi(argv[1]), state);
    return 0;
}
