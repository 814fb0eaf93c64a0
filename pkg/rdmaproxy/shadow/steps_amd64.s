#include "go_asm.h"
#include "textflag.h"

// follow is copied into the shadow. R12 holds the step.
TEXT follow<>(SB), NOSPLIT|NOFRAME, $0
step:
	MOVQ    0(R12), AX
	MOVQ    8(R12), DI
	MOVQ    16(R12), SI
	MOVQ    24(R12), DX
	MOVQ    32(R12), R10
	MOVQ    40(R12), R8
	MOVQ    48(R12), R9
	SYSCALL
	MOVQ    AX, (8*const_wordResult)(R12)
	MOVQ    (8*const_wordOnZero)(R12), BX
	TESTQ   AX, AX
	CMOVQLT (8*const_wordOnError)(R12), BX
	CMOVQGT (8*const_wordOnMore)(R12), BX
	MOVQ    BX, R12
	JMP     step

TEXT ·addressOfFollow(SB), NOSPLIT, $0-8
	MOVQ $follow<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·fork(SB), NOSPLIT, $0-24
	MOVQ  code+0(FP), BX
	MOVQ  step+8(FP), R12
	MOVQ  $const_sysClone, AX
	MOVQ  $const_forkFlags, DI
	XORQ  SI, SI
	SYSCALL
	TESTQ AX, AX
	JNZ   parent
	JMP   BX

parent:
	MOVQ AX, result+16(FP)
	RET
