// leak ROUNDS: keeps a MiB in each round, and frees three.
#include <string.h>

#include "workload.h"

namespace shop {
FRAME void *remember() { return memset(malloc(1 << 20), 1, 1 << 20); }
FRAME void *borrow() { return memset(malloc(3 << 20), 1, 3 << 20); }
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (int round = atoi(argv[1]); round > 0; round--) shop::remember(), free(shop::borrow());
}
