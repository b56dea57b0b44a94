// kernel_code filter NAME: loads an eBPF socket filter of that name, waits for a line, and keeps it busy.
// kernel_code interrupts: spins while the kernel frees what it left, on top of timer interrupts.
#include <linux/bpf.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "workload.h"

FRAME void filter(const char *name) {
    struct bpf_insn count_up[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K},
        {.code = BPF_ALU64 | BPF_ADD | BPF_K, .imm = 1},
        {.code = BPF_JMP | BPF_JLT | BPF_K, .imm = 4000, .off = -2},
        {.code = BPF_JMP | BPF_EXIT},
    };
    union bpf_attr request = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 4, .insns = (size_t)count_up, .license = (size_t)"MIT"};
    strncpy(request.prog_name, name, sizeof request.prog_name - 1);
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request), pair[2];
    CHECK(program >= 0 && socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    CHECK(setsockopt(pair[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program) == 0);
    CHECK(write(1, "loaded\n", 7) == 7 && getchar() == '\n');
    for (long long end = thread_nanoseconds() + 2000000000; thread_nanoseconds() < end;) {
        char byte = 0;
        CHECK(write(pair[0], &byte, 1) == 1 && read(pair[1], &byte, 1) == 1);
    }
}

FRAME void interrupted(void) { WORK(30); }

FRAME void interrupts(void) {
    for (int round = 0; round < 40; round++) {
        int sockets[500];
        for (int i = 0; i < 500; i++) sockets[i] = socket(AF_UNIX, SOCK_DGRAM, 0);
        for (int i = 0; i < 500; i++) close(sockets[i]);
        interrupted();
    }
}

FRAME int main(int argc, char **argv) {
    if (argc == 3) filter(argv[2]);
    else interrupts();
    return 0;
}
