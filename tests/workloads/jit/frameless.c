// A JIT compiler for x86-64 with a perf map, whose code leaves the frame pointer alone:
// main > caller > must_appear > jit_outer > jit_inner. Its argument says what else it does:
//   steady    nothing
//   changing  after a while, gives jit_inner another frame for each call, at the same address
//   jumping   has jit_inner return by an indirect jump, which proves nothing
// With a second argument it then says "waiting", and waits to be killed.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define EMIT(bytes) (memcpy(next, bytes, sizeof bytes - 1), next += sizeof bytes - 1)

static char *outer, *inner;
static void *decoy_address;

__attribute__((noipa)) static void note_caller(void) { decoy_address = __builtin_return_address(0); }
__attribute__((noipa)) static void decoy(void) { note_caller(); asm volatile(""); }
__attribute__((noipa)) static void must_appear(void) { ((void (*)(void *))outer)(decoy_address); asm volatile(""); }
__attribute__((noipa)) static void caller(void) { must_appear(); asm volatile(""); }

// The large frame has a real return address of `decoy` where the small one has its own.
// Only the code far from the loop tells the two apart.
static void generate_inner(int is_large, int jumps) {
    char *next = inner;
    is_large ? EMIT("\x48\x83\xec\x18\x48\x89\x7c\x24\x08")  // sub rsp, 24; mov [rsp+8], rdi
             : EMIT("\x48\x83\xec\x08\x0f\x1f\x44\x00\x00"); // sub rsp, 8; nop
    EMIT("\xb9\x00\x00\x40\x00\xff\xc9\x75\xfc");            // mov ecx, 1 << 22; dec ecx; jnz
    for (int count = 0; count < 600; count++) EMIT("\x90");
    is_large ? EMIT("\x48\x83\xc4\x18") : EMIT("\x48\x83\xc4\x08");
    jumps ? EMIT("\x59\xff\xe1") : EMIT("\xc3");             // pop rcx; jmp rcx, or ret
}

int main(int count, char **arguments) {
    outer = mmap(NULL, 8 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    inner = outer + 4 * PAGE;
    char *next = outer, path[64];
    EMIT("\x48\x83\xec\x18\xe8\xf7\x3f\x00\x00\x48\x83\xc4\x18\xc3"); // sub rsp, 24; call inner; add; ret
    generate_inner(0, !strcmp(arguments[1], "jumping"));
    decoy();

    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 100 jit_outer\n%lx 400 jit_inner\n", (long)outer, (long)inner);
    fclose(map);

    for (int round = 0; clock() < CLOCKS_PER_SEC; round++) {
        if (!strcmp(arguments[1], "changing") && clock() > CLOCKS_PER_SEC / 4) generate_inner(round % 2, 0);
        caller();
    }
    if (count > 2) puts("waiting"), fflush(stdout), pause();
}
