// thread_churn CHILDREN: forks them in turn. Each begins with threads that exit at once, and then works.
#include <pthread.h>
#include <sys/wait.h>

#include "workload.h"

static void *leave(void *nothing) { return nothing; }

FRAME void work(void) { spin(30); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    for (int child = 0; child < atoi(argv[1]); child++) {
        if (fork() == 0) {
            for (int round = 0; round < 100; round++) {
                pthread_t thread;
                CHECK(pthread_create(&thread, NULL, leave, NULL) == 0);
                CHECK(pthread_join(thread, NULL) == 0);
            }
            work();
            return 0;
        }
        CHECK(wait(NULL) > 0);
    }
    return 0;
}
