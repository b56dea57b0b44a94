// A thread takes a signal on an alternate stack, and another inside that handler, again and again.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

static char text[32], alternate[1 << 17];

void inner_handler(int number, siginfo_t *info, void *context) { text[0] = number; }

void outer_handler(int number) {
    snprintf(text, sizeof text, "%d", number);
    raise(SIGUSR2);
}

void *in_thread(void *unused) {
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    for (int round = 0; round < 100; round++) raise(SIGUSR1);
    return unused;
}

int main(void) {
    // On 32-bit x86 these two get signal frames of different layouts.
    struct sigaction outer = {.sa_handler = outer_handler, .sa_flags = SA_ONSTACK};
    struct sigaction inner = {.sa_sigaction = inner_handler, .sa_flags = SA_SIGINFO};
    sigaction(SIGUSR1, &outer, NULL);
    sigaction(SIGUSR2, &inner, NULL);
    pthread_t thread;
    return pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, NULL);
}
