// split MILLISECONDS: spends three quarters of that in heavy, and a quarter in light.
#include "workload.h"

namespace shop {
template <typename Item> struct Till {
    FRAME void heavy(double milliseconds) { WORK(milliseconds); }
    FRAME void light(double milliseconds) { WORK(milliseconds); }
};
}  // namespace shop

FRAME int main(int argc, char **argv) {
    CHECK(argc == 2);
    shop::Till<int> till;
    for (int round = 0; round < 10; round++) {
        till.heavy(atof(argv[1]) * 0.075);
        till.light(atof(argv[1]) * 0.025);
    }
    return 0;
}
