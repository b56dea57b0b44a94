// Sets the variable in a thread, prints where the thread and both readers are, and waits for its input to end.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void *run(void *library) {
    ((void (*)(long))dlsym(library, "set"))(4242);
    printf("%lu %lu %lu\n", (long)pthread_self(), (long)dlsym(library, "by_variable"), (long)dlsym(library, "by_key"));
    fflush(stdout);
    getchar();
    return 0;
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, 0, run, dlopen(count > 1 ? arguments[1] : 0, RTLD_NOW));
    return pthread_join(thread, 0);
}
