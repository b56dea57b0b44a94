// life SCENARIO [FILE...]: the ways in which processes, threads and their code come and go.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

static char **files;

FRAME void child_work(void) { WORK(10); }

FRAME void thread_work(void) { WORK(700); }

static void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

FRAME void forks(void) {
    for (int round = 0; round < 100; round++) {
        pid_t child = fork();
        if (child == 0) child_work(), _exit(0);
        reap(child);
    }
}

FRAME void vforks(void) {
    for (int round = 0; round < 100; round++) {
        pid_t child = vfork();
        if (child == 0) child_work(), execl(files[0], files[0], "10", NULL), _exit(1);
        reap(child);
    }
}

// Runs the two programs in turn, always as process 5000.
FRAME void reuses_pid(void) {
    for (int round = 0; round < 100; round++) {
        pid_t wanted = 5000;
        struct clone_args request = {.exit_signal = SIGCHLD, .set_tid = (size_t)&wanted, .set_tid_size = 1};
        pid_t child = syscall(SYS_clone3, &request, sizeof request);
        if (child == 0) execl(files[round % 2], "reused", "15", NULL), _exit(1);
        reap(child);
    }
}

FRAME void *named_thread(void *name) {
    pthread_setname_np(pthread_self(), name);
    // Long enough for a profiler to have forgotten a process that it took for ended.
    if (strcmp(name, "late") == 0) sleep(4);
    thread_work();
    return NULL;
}

FRAME void leaves_threads(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, named_thread, "early") == 0);
    CHECK(pthread_create(&thread, NULL, named_thread, "late") == 0);
    pthread_exit(NULL);
}

FRAME void *use_library(const char *path, double milliseconds) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    void (*enter)(double) = dlsym(library, "enter");
    enter(milliseconds);
    dlclose(library);
    return enter;
}

FRAME void *use_first(double milliseconds) { return use_library(files[0], milliseconds); }

FRAME void *use_second(double milliseconds) { return use_library(files[1], milliseconds); }

FRAME void swaps_libraries(void) {
    thread_work();
    void *address = use_first(1500);
    CHECK(use_second(1500) == address);
    for (int round = 0; round < 100; round++) CHECK(use_first(5) == address && use_second(5) == address);
}

FRAME void uses_library(void) { use_library(files[0], 1500); }

FRAME void runs_from_memory(void) {
    for (int round = 0; round < 3; round++) {
        pid_t child = fork();
        if (child == 0) {
            int copy = memfd_create("work", MFD_CLOEXEC);
            CHECK(sendfile(copy, open(files[0], O_RDONLY), NULL, 1 << 30) > 0);
            fexecve(copy, (char *[]){"work", "400", NULL}, environ), _exit(1);
        }
        reap(child);
    }
}

// Executes a file that is bare machine code: a loop that counts its argument down.
FRAME void runs_bare_code(void) {
    static const char code[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};
    int file = open("bare-code", O_RDWR | O_CREAT, 0755);
    CHECK(write(file, code, sizeof code) == sizeof code);
    void (*count_down)(long) = mmap(NULL, sizeof code, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    CHECK(count_down != MAP_FAILED);
    for (long long end = thread_nanoseconds() + 500000000; thread_nanoseconds() < end;) count_down(1000000);
}

// Makes far more records than a small buffer holds, with the one that matters in their midst.
FRAME void floods_records(void) {
    for (int round = 0; round < 4000; round++) {
        munmap(mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
    }
    CHECK(execv(files[0], files) == 0);
}

FRAME void touch_pages(char *memory, size_t size) {
    for (size_t offset = 0; offset < size; offset += 4096) memory[offset] = 1;
}

FRAME void enters_kernel(void) {
    enum { SIZE = 1 << 20 };
    char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int zeros = open("/dev/zero", O_RDONLY);
    long long start = thread_nanoseconds();
    while (thread_nanoseconds() < start + 1500000000) {
        CHECK(madvise(memory, SIZE, MADV_DONTNEED) == 0);
        touch_pages(memory, SIZE);
        for (int round = 0; round < 8; round++) CHECK(read(zeros, memory, SIZE) > 0);
    }
    report(__func__, thread_nanoseconds() - start);
}

#define SCENARIO(name) if (strcmp(argv[1], #name) == 0) return name(), 0

FRAME int main(int argc, char **argv) {
    CHECK(argc >= 2);
    files = argv + 2;
    SCENARIO(forks);
    SCENARIO(vforks);
    SCENARIO(reuses_pid);
    SCENARIO(leaves_threads);
    SCENARIO(swaps_libraries);
    SCENARIO(uses_library);
    SCENARIO(runs_from_memory);
    SCENARIO(runs_bare_code);
    SCENARIO(floods_records);
    SCENARIO(enters_kernel);
    return 2;
}
