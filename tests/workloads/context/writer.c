// Writes OpenTelemetry's process context, and a thread context for each of two endpoints.
// `writer TURNS [LIBRARY]`: with 0 turns, each few microseconds have a trace of their own, without end.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define OWN __attribute__((noipa))

void publish(void *record) __attribute__((weak));
static void (*set)(void *);

// The resource has service.name = shop, and the keys are secret and endpoint.
static const char payload[] =
    "\x0a\x18\x0a\x16\x0a\x0c" "service.name" "\x12\x06\x0a\x04" "shop"
    "\x12\x39\x0a\x1d" "threadlocal.attribute_key_map" "\x12\x18\x2a\x16"
    "\x0a\x08\x0a\x06" "secret" "\x0a\x0a\x0a\x08" "endpoint";

struct record {
    uint8_t trace[16], span[8], valid, flags;
    uint16_t size;
    char attributes[32];
};

// Of two attributes with one key, the last holds.
#define RECORD(id, endpoint) {{id}, {id}, 1, 0, 20, "\1\1x" "\0\7hunter2" "\1\6" endpoint}
static struct record of_heavy = RECORD(0xab, "/heavy"), of_light = RECORD(0x11, "/light");

OWN static void spin(long turns) {
    for (volatile long i = 0; i < turns; i++) {}
}
OWN static void heavy(void) { spin(300000), spin(0); }
OWN static void light(void) { spin(100000), spin(0); }
OWN static void invalid(void) { spin(20000), spin(0); }

static void *serve(void *turns) {
    for (uint64_t id = 1; !turns; id++) memcpy(of_heavy.trace, &id, 8), set(&of_heavy), spin(2000);
    for (long turn = 0; turn < (long)turns; turn++) {
        set(&of_heavy), heavy();
        set(&of_light), light();
        of_light.valid = 0, invalid(), of_light.valid = 1;
    }
    return NULL;
}

int main(int count, char **arguments) {
    struct { char signature[8]; uint32_t version, size; uint64_t published; const char *payload; }
        header = {"OTEL_CTX", 2, sizeof payload - 1, 1, payload};
    int file = memfd_create("OTEL_CTX", 0);
    if (ftruncate(file, sizeof header) != 0) return 1;
    memcpy(mmap(NULL, sizeof header, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0), &header, sizeof header);
    set = count > 2 ? dlsym(dlopen(arguments[2], RTLD_NOW), "publish") : publish;
    pthread_t thread;
    pthread_create(&thread, NULL, serve, (void *)atol(arguments[1]));
    return pthread_join(thread, NULL);
}
