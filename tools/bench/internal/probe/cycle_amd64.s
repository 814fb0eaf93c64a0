#include "go_asm.h"
#include "textflag.h"

GLOBL ·cycleEntry(SB), RODATA, $8
DATA ·cycleEntry(SB)/8, $cycleLoop<>(SB)

// int cycleLoop(struct cycleState *)
TEXT cycleLoop<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	MOVQ  DI, BX

again:
	MOVQ  (cycleState_args+0)(BX), DI
	MOVQ  (cycleState_args+8)(BX), SI
	MOVQ  (cycleState_args+16)(BX), DX
	MOVQ  (cycleState_args+24)(BX), CX
	MOVQ  cycleState_create(BX), AX
	CALL  AX
	MOVQ  AX, DI
	MOVL  $-1, AX
	TESTQ DI, DI
	JZ    done
	MOVQ  cycleState_destroy(BX), AX
	CALL  AX
	TESTL AX, AX
	JNZ   done
	DECQ  cycleState_left(BX)
	JNZ   again

done:
	POPQ BX
	RET

GLOBL ·batchEntry(SB), RODATA, $8
DATA ·batchEntry(SB)/8, $batchLoop<>(SB)

// void batchLoop(struct call *)
TEXT batchLoop<>(SB), NOSPLIT|NOFRAME, $0
	PUSHQ BX
	MOVQ  DI, BX

next:
	MOVQ  call_entry(BX), AX
	TESTQ AX, AX
	JZ    done
	MOVQ  (call_args+0)(BX), DI
	MOVQ  (call_args+8)(BX), SI
	MOVQ  (call_args+16)(BX), DX
	CALL  AX
	MOVQ  AX, call_result(BX)
	ADDQ  $call__size, BX
	JMP   next

done:
	POPQ BX
	RET
