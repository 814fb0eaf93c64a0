#include "go_asm.h"
#include "textflag.h"

GLOBL ·cycleEntry(SB), RODATA, $8
DATA ·cycleEntry(SB)/8, $cycleLoop<>(SB)

// int cycleLoop(struct cycleState *)
TEXT cycleLoop<>(SB), NOSPLIT|NOFRAME, $0
	SUB  $16, RSP
	STP  (R19, R30), (RSP)
	MOVD R0, R19

again:
	LDP   (cycleState_args+0)(R19), (R0, R1)
	LDP   (cycleState_args+16)(R19), (R2, R3)
	MOVD  cycleState_create(R19), R9
	CALL  (R9)
	CBZ   R0, null
	MOVD  cycleState_destroy(R19), R9
	CALL  (R9)
	CBNZW R0, done
	MOVD  cycleState_left(R19), R9
	SUB   $1, R9
	MOVD  R9, cycleState_left(R19)
	CBNZ  R9, again
	B     done

null:
	MOVD $-1, R0

done:
	LDP (RSP), (R19, R30)
	ADD $16, RSP
	RET

GLOBL ·batchEntry(SB), RODATA, $8
DATA ·batchEntry(SB)/8, $batchLoop<>(SB)

// void batchLoop(struct call *)
TEXT batchLoop<>(SB), NOSPLIT|NOFRAME, $0
	SUB  $16, RSP
	STP  (R19, R30), (RSP)
	MOVD R0, R19

next:
	MOVD call_entry(R19), R9
	CBZ  R9, done
	LDP  (call_args+0)(R19), (R0, R1)
	MOVD (call_args+16)(R19), R2
	CALL (R9)
	MOVD R0, call_result(R19)
	ADD  $call__size, R19
	B    next

done:
	LDP (RSP), (R19, R30)
	ADD $16, RSP
	RET
