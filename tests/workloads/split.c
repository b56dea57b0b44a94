// split MILLISECONDS: spends three quarters of that in heavy, and a quarter in light.
#include "workload.h"

FRAME void heavy(double milliseconds) { WORK(milliseconds); }

FRAME void light(double milliseconds) { WORK(milliseconds); }

FRAME int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (int round = 0; round < 10; round++) {
        heavy(atof(argv[1]) * 0.075);
        light(atof(argv[1]) * 0.025);
    }
    return 0;
}
