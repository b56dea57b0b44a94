// hung THREADS: all but one of so many threads wait for a lock for ever, and that one spins.
#include <pthread.h>

#include "../workload.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void transfer(void) {
    pthread_mutex_lock(&lock); // stuck
}

FRAME void *worker(void *unused) {
    transfer();
    return unused;
}

FRAME void *spinner(void *unused) {
    for (;;) spin(1000);
    return unused;
}

FRAME int main(int argc, char **argv) {
    CHECK(argc == 2);
    pthread_t thread;
    pthread_mutex_lock(&lock);
    for (int count = atoi(argv[1]); count > 0; count--)
        CHECK(pthread_create(&thread, NULL, count > 1 ? worker : spinner, NULL) == 0);
    report("ready", 0);
    return pause();
}
