// The variable, in a library or in the program itself.
#include <pthread.h>

__thread long before[3] = {1, 2, 3};
VISIBILITY __thread long variable = 1;
static pthread_key_t key;

long by_variable(void) { return variable + 1; }
void *by_key(void) { return pthread_getspecific(key); }

void set(long value) {
    for (int more = 0; more < 40; more++) pthread_key_create(&key, 0);
    variable = value;
    pthread_setspecific(key, (void *)value);
}
