# A small file that describes 400 million ranges: 20,000 functions share one list of 20,000.
    .text
    .globl victim
    .type victim, @function
    .size victim, 4
victim:
    .skip 4, 0x90

    .section .debug_abbrev
    .byte 1, 0x11, 1, 0, 0             # a unit with children
    .byte 2, 0x2e, 0, 0x55, 0x17, 0, 0 # a function with DW_AT_ranges
    .byte 0

    .section .debug_info
    .long 2f - 1f
1:  .short 4
    .long 0
    .byte 8, 1
    .fill 20000, 5, 2
    .byte 0
2:

    .section .debug_ranges
    .rept 20000
    .quad victim, victim + 1
    .endr
    .quad 0, 0
