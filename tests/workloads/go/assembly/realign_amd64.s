#include "textflag.h"

// The old stack pointer stays in a register, and the frame pointer is in use.
TEXT ·InRegister(SB), 0, $256-8
	MOVQ rounds+0(FP), BP
	MOVQ SP, DX
	ADDQ $64, SP
	ANDQ $-64, SP
loop:
	DECQ BP
	JNZ  loop
	MOVQ DX, SP
	RET

// The same, with the old stack pointer in the realigned frame.
TEXT ·InSlot(SB), 0, $512-8
	MOVQ rounds+0(FP), BP
	MOVQ SP, DX
	LEAQ 64(SP), AX
	ANDQ $-64, AX
	MOVQ AX, SP
	MOVQ DX, 8(SP)
loop:
	MOVQ BP, DX
	DECQ BP
	JNZ  loop
	MOVQ 8(SP), SP
	RET
