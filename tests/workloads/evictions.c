// evictions DAEMON: has the daemon enter three processes in PROCESSES from each CPU, and prints how
// many of them are still there at the end. It searches all eBPF maps, so it is for a guest.
#define _GNU_SOURCE
#include <dirent.h>
#include <linux/bpf.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "workload.h"

enum { EACH = 3, MOST = EACH * CPU_SETSIZE };

static int bpf(int command, union bpf_attr *request) { return syscall(SYS_bpf, command, request, sizeof *request); }

static int find_map(const char *name) {
    for (unsigned id = 0;;) {
        union bpf_attr next = {.start_id = id};
        CHECK(bpf(BPF_MAP_GET_NEXT_ID, &next) == 0);
        int map = bpf(BPF_MAP_GET_FD_BY_ID, &(union bpf_attr){.map_id = id = next.next_id});
        struct bpf_map_info info = {0};
        union bpf_attr about = {.info = {.bpf_fd = map, .info_len = sizeof info, .info = (size_t)&info}};
        if (bpf(BPF_OBJ_GET_INFO_BY_FD, &about) == 0 && strcmp(info.name, name) == 0) return map;
    }
}

static int has(int map, pid_t pid) {
    static char value[1 << 16];
    static union bpf_attr request;
    request.map_fd = map, request.key = (size_t)&pid, request.value = (size_t)value;
    return bpf(BPF_MAP_LOOKUP_ELEM, &request) == 0;
}

static void move_to(int cpu, const char *pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/task", pid);
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    DIR *threads = opendir(path);
    CHECK(threads);
    for (struct dirent *thread; (thread = readdir(threads));)
        if (atoi(thread->d_name)) sched_setaffinity(atoi(thread->d_name), sizeof only, &only);
    closedir(threads);
}

int main(int count, char **arguments) {
    static pid_t children[MOST];
    int map = find_map("PROCESSES"), started = 0, kept = 0;
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++) {
        move_to(cpu, arguments[1]);
        for (int round = 0; round < EACH; round++) {
            pid_t child = children[started++] = fork();
            CHECK(child >= 0);
            while (child == 0) __asm__ volatile("");
            while (!has(map, child)) usleep(20000);
            kill(child, SIGSTOP);
        }
    }
    for (int at = 0; at < started; at++) kept += has(map, children[at]);
    printf("%d of %d\n", kept, started);
}
