// spike: a light steady load, with 300 ms of full load in its middle. Prints when that began and ended.
#include "workload.h"

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

FRAME void steady(void) {
    for (int round = 0; round < 30; round++) {
        spin(2);
        usleep(20000);
    }
}

FRAME void burst(void) { WORK(300); }

FRAME int main(void) {
    steady();
    report("began", now());
    burst();
    report("ended", now());
    usleep(20000);
    steady();
    return 0;
}
