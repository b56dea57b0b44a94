# Each kind of symbol, at a known offset from `sized`.
    .text
    .macro function name, binding, size
    .\binding \name
    .type \name, @function
    .size \name, \size
\name:
    .endm

    function sized, globl, 8
    .skip 4, 0x90
inner_label:
    .skip 12, 0x90

    function sizeless, globl, 0
    .skip 16, 0x90

    .globl untyped
untyped:
    .skip 16, 0x90

    function __alias, globl, 16
    function a_local_alias, local, 16
    function alias, weak, 16
    function alias_too, globl, 16
    .skip 16, 0x90

    .globl chooser
    .type chooser, @gnu_indirect_function
    .size chooser, 16
chooser:
    .skip 16, 0x90

    .globl constants
    .type constants, @object
    .size constants, 16
constants:
    .skip 16

    function last, local, 0
    .skip 16, 0x90

    .data
    .globl variable
variable:
    .quad 0
