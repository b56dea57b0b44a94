// signals same|alternate main|thread: works in a handler that interrupted another handler.
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/time.h>

#include "../workload.h"

static volatile sig_atomic_t done;
static int stack_flag;

FRAME void inner_handler(int number, siginfo_t *info, void *context) { WORK(400); }

FRAME void outer_handler(int number) {
    raise(SIGUSR1);
    done = 1;
}

// A timer stops this at an instruction that is no call.
FRAME void interrupted(void) {
    while (!done) {}
}

static void mask_timer(int how) {
    sigset_t timer;
    sigemptyset(&timer);
    sigaddset(&timer, SIGVTALRM);
    pthread_sigmask(how, &timer, NULL);
}

FRAME void *run(void *unused) {
    stack_t alternate = {.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
    struct sigaction outer = {.sa_handler = outer_handler, .sa_flags = stack_flag};
    struct sigaction inner = {.sa_sigaction = inner_handler, .sa_flags = stack_flag | SA_SIGINFO};
    CHECK(!sigaltstack(&alternate, NULL));
    CHECK(!sigaction(SIGVTALRM, &outer, NULL) && !sigaction(SIGUSR1, &inner, NULL));
    mask_timer(SIG_UNBLOCK);
    CHECK(!setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL));
    interrupted();
    return unused;
}

FRAME int main(int argc, char **argv) {
    CHECK(argc == 3);
    stack_flag = strcmp(argv[1], "alternate") ? 0 : SA_ONSTACK;
    mask_timer(SIG_BLOCK);
    pthread_t thread;
    if (!strcmp(argv[2], "main")) run(NULL);
    else CHECK(!pthread_create(&thread, NULL, run, NULL) && !pthread_join(thread, NULL));
    return 0;
}
