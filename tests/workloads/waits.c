// waits WAY: spends its time off the CPU in that way, and reports the wall time of each function.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/wait.h>

#include "workload.h"

#define CONTENDERS 8

INLINE long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

#define TIMED(statement)                      \
    do {                                      \
        long long started = now();            \
        statement;                            \
        report(__func__, now() - started);    \
    } while (0)

static void in_threads(int count, void *(*function)(void *)) {
    pthread_t threads[CONTENDERS];
    for (int it = 0; it < count; it++) CHECK(pthread_create(&threads[it], NULL, function, NULL) == 0);
    for (int it = 0; it < count; it++) CHECK(pthread_join(threads[it], NULL) == 0);
}

static void run_on(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
}

FRAME void sleeps(void) {
    TIMED(for (int round = 0; round < 100; round++) {
        usleep(12000);
        spin(1);
    });
}

FRAME void *contends(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    TIMED(for (int round = 0; round < 25; round++) {
        pthread_mutex_lock(&lock);
        spin(2);
        usleep(3000);
        pthread_mutex_unlock(&lock);
        usleep(1000);
    });
    return unused;
}

FRAME void flushes(int file) { TIMED(CHECK(fdatasync(file) == 0)); }

// The pauses keep a fast disk below the rate at which switches are sampled.
FRAME void writes(void) {
    static char block[64 << 10];
    int file = open("written", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    TIMED(for (long long end = now() + 1200000000; now() < end;) {
        CHECK(write(file, block, sizeof block) == sizeof block);
        flushes(file);
        usleep(10000);
    });
}

FRAME void *competes(void *unused) {
    TIMED(report("competes_on_cpu", spin(250)));
    return unused;
}

// It sleeps on one CPU, and is moved to another before it wakes.
FRAME void moves(int pipe) {
    char byte;
    TIMED(CHECK(read(pipe, &byte, 1) == 1));
}

static void move_a_sleeper(void) {
    cpu_set_t allowed, one;
    int ends[2], cpus[2], found = 0;
    CHECK(pipe(ends) == 0 && sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET(cpu, &allowed)) cpus[1] = cpus[found++] = cpu;
    run_on(cpus[0]);
    pid_t child = fork();
    if (child == 0) moves(ends[0]), exit(0);
    usleep(500000);
    CPU_ZERO(&one);
    CPU_SET(cpus[1], &one);
    CHECK(sched_setaffinity(child, sizeof one, &one) == 0 && write(ends[1], "", 1) == 1);
    wait(NULL);
}

static int there[2], back[2];

// A byte other than 0 asks for a late answer.
static void *answers(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) {
        if (byte) usleep(500000);
        CHECK(write(back[1], &byte, 1) == 1);
    }
    return unused;
}

FRAME void asks(char byte) { CHECK(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1); }

// The last answer is as late as `last` asks.
FRAME void plays(int rounds, char last) {
    TIMED(for (int round = 1; round <= rounds; round++) asks(round == rounds ? last : 0));
}

FRAME void rests(void) { TIMED(usleep(500000)); }

static void start_partner(void) {
    pthread_t partner;
    CHECK(pipe(there) == 0 && pipe(back) == 0);
    CHECK(pthread_create(&partner, NULL, answers, NULL) == 0);
    pthread_setname_np(partner, "partner");
}

// Each waits for a byte of input.
FRAME void first_wait(void) { TIMED(getchar()); }
FRAME void second_wait(void) { TIMED(getchar()); }

FRAME int main(int argc, char **argv) {
    CHECK(argc >= 2);
    const char *way = argv[1];
    if (!strcmp(way, "sleeps")) {
        sleeps();
    } else if (!strcmp(way, "contends")) {
        in_threads(CONTENDERS, contends);
    } else if (!strcmp(way, "writes")) {
        writes();
    } else if (!strcmp(way, "competes")) {
        run_on(sched_getcpu());
        in_threads(3, competes);
    } else if (!strcmp(way, "moves")) {
        move_a_sleeper();
    } else if (!strcmp(way, "rests")) {
        rests();
    } else if (!strcmp(way, "bursts")) {
        run_on(sched_getcpu());
        start_partner();
        plays(20000, 0);
        rests();
        plays(20000, 1);
    } else if (!strcmp(way, "plays")) {
        CHECK(argc == 4);
        if (!strcmp(argv[3], "pinned")) run_on(sched_getcpu());
        start_partner();
        plays(atoi(argv[2]), 0);
    } else if (!strcmp(way, "listens")) {
        report("ready", 0);
        first_wait();
        second_wait();
    } else {
        return 2;
    }
    if (argc > 2 && !strcmp(argv[2], "then")) CHECK(execv(argv[3], argv + 3) == 0);
    return 0;
}
