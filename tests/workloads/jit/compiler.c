// A JIT compiler that puts every function at one address. It carries out its arguments in turn:
//   shared        keep the code in a memfd (only as the first)
//   map=NAME      add a line to the perf map      half=TEXT   add a line without its line feed
//   rewrite=NAME  write the map anew              dump=NAME   add a record to the jitdump
//   flush         flush the jitdump               run=MS      spend CPU time in the code
//   end           finish that line                wait        say "waiting", and wait to be killed
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// Counts its argument down, in a frame.
#ifdef __x86_64__
static const uint8_t CODE[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
static const uint32_t CODE[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

static char *code;
static FILE *dump;

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void generate(int is_shared) {
    int file = is_shared ? memfd_create("code", 0) : -1;
    if (is_shared && ftruncate(file, 4096)) abort();
    int flags = is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, flags, file, 0);
    memcpy(code, CODE, sizeof CODE);
    __builtin___clear_cache(code, code + sizeof CODE);
}

static void write_map(const char *mode, const char *name, const char *end) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, mode);
    if (name) fprintf(map, "%lx %zx %s", (uintptr_t)code, sizeof CODE, name);
    fputs(end, map);
    fclose(map);
}

static void write_dump(const char *name) {
    if (!dump) {
        char path[64];
        sprintf(path, "jit-%d.dump", getpid());
        dump = fopen(path, "w+");
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
        uint32_t header[10] = {0x4a695444, 1, sizeof header, 0, 0, getpid()};
        fwrite(header, sizeof header, 1, dump);
    }
    uint32_t kind_and_size[] = {0, 56 + strlen(name) + 1 + sizeof CODE};
    uint64_t load[] = {now(CLOCK_MONOTONIC), 0, (uintptr_t)code, (uintptr_t)code, sizeof CODE, 0};
    fwrite(kind_and_size, sizeof kind_and_size, 1, dump);
    fwrite(load, sizeof load, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(CODE, sizeof CODE, 1, dump);
}

// Each run has a caller of its own, by which a test knows the name that its samples should have.
#define RUNNER(name)                                                         \
    __attribute__((noipa)) static void name(uint64_t end) {                  \
        while (now(CLOCK_THREAD_CPUTIME_ID) < end) ((void (*)(long))code)(2000000); \
    }
RUNNER(first_run)
RUNNER(second_run)
RUNNER(third_run)

int main(int count, char **steps) {
    void (*runners[])(uint64_t) = {first_run, second_run, third_run};
    int runs = 0;
    generate(!strcmp(steps[1], "shared"));
    for (int index = 1; index < count; index++) {
        char *value = steps[index], *step = strsep(&value, "=");
        if (!strcmp(step, "map")) write_map("a", value, "\n");
        if (!strcmp(step, "half")) write_map("a", value, "");
        if (!strcmp(step, "end")) write_map("a", NULL, "\n");
        if (!strcmp(step, "rewrite")) write_map("w", value, "\n");
        if (!strcmp(step, "dump")) write_dump(value);
        if (!strcmp(step, "flush")) fflush(dump);
        if (!strcmp(step, "run")) runners[runs++](now(CLOCK_THREAD_CPUTIME_ID) + atol(value) * 1000000);
        if (!strcmp(step, "wait")) puts("waiting"), fflush(stdout), pause();
    }
}
