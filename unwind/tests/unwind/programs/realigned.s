# Assembly without tables that realigns its stack, in each of the ways that real code does.
# Each function takes a number of rounds, and a function to call or not.
    .intel_syntax noprefix
    .text

.macro function name
    .globl \name
    .type \name, @function
    .p2align 4
\name:
.endm

# Like OpenBLAS's kernels.
function kept_in_bx
    sub rsp, 0x60
    mov [rsp], rbx
    mov [rsp + 8], rbp
    mov rbx, rsp
    sub rsp, 0x7080
    and rsp, -4096
    mov rbp, rdi
1:  dec rbp
    jnz 1b
    call rsi
    mov rsp, rbx
    mov rbx, [rsp]
    mov rbp, [rsp + 8]
    add rsp, 0x60
    ret

function kept_in_r13
    push r13
    mov r13, rsp
    and rsp, -64
1:  dec rdi
    jnz 1b
    lea rsp, [r13 + 8]
    mov r13, [rsp - 8]
    ret

# rsi starts as a copy too, but the loop changes it.
function kept_in_a_scratch_register
    mov r11, rsp
    lea rsi, [rsp + 8]
    lea rax, [rsp - 200]
    and rax, -32
    mov rsp, rax
1:  xor rsi, rdi
    dec rdi
    jnz 1b
    mov rsp, r11
    ret

# The copy points further below the return address than a byte can say.
function kept_in_a_slot
    push rbp
    sub rsp, 400
    mov rax, rsp
    and rsp, -32
    sub rsp, 64
    mov [rsp + 40], rax
    mov [rsp + 32], rsi
    mov rbp, rdi
1:  push rbp
    mov rax, rbp
    pop rbp
    call [rsp + 32]
    dec rbp
    jnz 1b
    mov rax, [rsp + 40]
    lea rsp, [rax + 400]
    pop rbp
    ret

function with_a_spilled_frame_pointer
    push rbp
    mov rbp, rsp
    and rsp, -32
    push rbp
1:  mov rbp, rdi
    dec rdi
    jnz 1b
    pop rsp
    pop rbp
    ret

# It saves registers only after realigning, through the copy.
function saving_late
    mov rax, rsp
    sub rsp, 128
    and rsp, -64
    mov [rax - 8], rbp
    mov [rsp], rax
1:  mov rbp, rdi
    mov rax, rdi
    dec rdi
    jnz 1b
    mov rsi, [rsp]
    mov rbp, [rsi - 8]
    mov rsp, rsi
    ret

    .section .note.GNU-stack, "", @progbits
