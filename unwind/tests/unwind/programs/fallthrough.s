# `checked` falls through padding that no table describes, into `unchecked`.
    .text
    .globl main
main:
    .cfi_startproc
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbx, -16
    mov $1000, %ebx
1:  call checked
    dec %ebx
    jnz 1b
    pop %rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore %rbx
    ret
    .cfi_endproc

    .p2align 5
checked:
    .cfi_startproc
    cmp %rdi, %rsi
    .cfi_endproc

    .p2align 5
unchecked:
    .cfi_startproc
    xor %eax, %eax
    ret
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
