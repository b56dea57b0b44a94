// Functions without sizes, as assemblers leave them. Each lasts until the label NAME_end, and is
// followed by one that stripping leaves without a name.
#ifdef __aarch64__
#define JUMP b
#define BRANCH b.ne
#define CALL bl
#define DISPATCH br x0
#define WORK add x0, x0, 1
#else
#define JUMP jmp
#define BRANCH jne
#define CALL call
#define DISPATCH jmp *(%esi)
#define WORK inc %eax
#endif

    .macro begin name
    .p2align 4
    .globl \name
\name:
    .endm

    .macro finish name
\name\()_end:
    .p2align 4
9:  WORK
    BRANCH 9b
    ret
    .endm

    .text
    begin returns
    ret
    finish returns

    begin calls_last
    WORK
    JUMP 9f
    finish calls_last

    begin returns_early
    BRANCH 1f
    ret
    .p2align 4
1:  WORK
    ret
    finish returns_early

    begin repeats
    JUMP 2f
1:  WORK
2:  BRANCH 1b
    ret
    finish repeats

    begin switches
    BRANCH 1f
    DISPATCH
    WORK
    ret
1:  ret
    finish switches

    begin aborts
    WORK
    CALL 1b
    finish aborts

    begin skips_a_function
    BRANCH 1f
    ret
    finish skips_a_function
1:  ret

    // Only its unwind table shows that the last two instructions belong to it.
    begin unwinds
    .cfi_startproc
    DISPATCH
    WORK
    ret
    .cfi_endproc
    finish unwinds
