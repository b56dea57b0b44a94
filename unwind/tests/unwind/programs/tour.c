// A short run through many kinds of frame, in this file and in the C library.
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define OWN_FRAME __attribute__((noinline))

static volatile int sink, six = 6;

OWN_FRAME static void consume(char *bytes) { sink += bytes[0]; }

static int compare(const void *left, const void *right) { return strcmp(left, right); }

OWN_FRAME static void sort(void) {
    char(*words)[8] = calloc(six, sizeof *words);
    for (int i = 0; i < six; i++) snprintf(words[i], sizeof *words, "%.2f", i * 5 % 7 / 3.0);
    qsort(words, six, sizeof *words, compare);
    sink += strtod(words[1], NULL);
    free(words);
}

OWN_FRAME static void dynamic_frame(int size) {
    consume(memset(alloca(size), 1, size));
    sink++;
}

OWN_FRAME static void realigned(void) {
    _Alignas(64) char bytes[64] = {1};
    consume(bytes);
}

// With an argument on the stack too, gcc keeps the way back in a register of its own.
OWN_FRAME void realigned_and_dynamic(int size, int b, int c, int d, int e, int f, int on_stack) {
    _Alignas(64) char fixed[64] = {on_stack};
    char variable[size];
    consume(memcpy(variable, fixed, size));
    consume(fixed);
}

OWN_FRAME static void large_frame(void) {
    char bytes[70000];
    bytes[0] = 1;
    consume(bytes);
}

OWN_FRAME static int recurse(int depth) {
    if (depth == 0) return sink;
    sink += recurse(depth - 1);
    return depth;
}

OWN_FRAME static void dispatch(int kind) {
    struct timespec now;
    switch (kind) {
    case 0: sort(); break;
    case 1: dynamic_frame(six * 20); break;
    case 2: realigned(); break;
    case 3: realigned_and_dynamic(six, six, six, six, six, six, six); break;
    case 4: large_frame(); break;
    case 5: recurse(six); break;
    case 6: clock_gettime(CLOCK_MONOTONIC_COARSE, &now); break;
    default: abort();
    }
    sink++;
}

OWN_FRAME _Noreturn static void leave(void) { exit(0); }

int main(void) {
    for (int kind = 0; kind <= six; kind++) dispatch(kind);
    leave();
}
