# A small file that asks for 4 GB of file names: 40,000 split units share one of 100,000 bytes.
    .text
    .globl victim
    .type victim, @function
    .size victim, 4
victim:
    .skip 4, 0x90

    .section .debug_abbrev
    .byte 1, 0x4a, 0, 0x76, 0x0e, 0, 0 # a skeleton unit with DW_AT_dwo_name
    .byte 0

    .section .debug_info
    .rept 40000
    .long 21
    .short 5
    .byte 4, 8
    .long 0
    .quad 49
    .byte 1
    .long 0
    .endr

    .section .debug_str
    .skip 100000, 'a'
    .byte 0
