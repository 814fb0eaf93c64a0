#include "go_asm.h"
#include "textflag.h"

// follow is copied into the shadow. R9 holds the step.
TEXT follow<>(SB), NOSPLIT|NOFRAME, $0
step:
	MOVD 0(R9), R8
	LDP  8(R9), (R0, R1)
	LDP  24(R9), (R2, R3)
	LDP  40(R9), (R4, R5)
	SVC
	MOVD R0, (8*const_wordResult)(R9)
	MOVD (8*const_wordOnError)(R9), R1
	MOVD (8*const_wordOnZero)(R9), R2
	MOVD (8*const_wordOnMore)(R9), R3
	CMP  $0, R0
	CSEL LT, R1, R2, R9
	CSEL GT, R3, R9, R9
	B    step

TEXT ·addressOfFollow(SB), NOSPLIT, $0-8
	MOVD $follow<>(SB), R0
	MOVD R0, ret+0(FP)
	RET

TEXT ·fork(SB), NOSPLIT, $0-24
	MOVD code+0(FP), R10
	MOVD step+8(FP), R9
	MOVD $const_sysClone, R8
	MOVD $const_forkFlags, R0
	MOVD ZR, R1
	SVC
	CBNZ R0, parent
	B    (R10)

parent:
	MOVD R0, result+16(FP)
	RET
