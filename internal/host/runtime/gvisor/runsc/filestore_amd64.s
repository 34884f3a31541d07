#include "go_asm.h"
#include "textflag.h"

#define SYS_NANOSLEEP 35
#define BUS_ADRERR 2
#define SI_CODE 8
#define SI_ADDR 16

// DI, SI and DX hold the signal, its siginfo and its context, which the next handler needs.
TEXT ·busHandler(SB),NOSPLIT|NOFRAME,$0
	CMPL SI_CODE(SI), $BUS_ADRERR
	JNE  other
	MOVQ ·filestoreChunks(SB), AX
	TESTQ AX, AX
	JZ   other
	MOVQ (AX), AX
	TESTQ AX, AX
	JZ   other
	MOVQ 8(AX), CX // The slice's length.
	MOVQ (AX), AX

next:
	TESTQ CX, CX
	JZ   other
	MOVQ SI_ADDR(SI), R8
	SUBQ chunk_mapping(AX), R8
	CMPQ R8, $const_chunkSize
	JB   wait
	ADDQ $chunk__size, AX
	DECQ CX
	JMP  next

wait:
	MOVQ ·diskRetries(SB), R8
	LOCK
	INCL (R8)
	LEAQ ·retryInterval(SB), DI
	XORL SI, SI
	MOVL $SYS_NANOSLEEP, AX
	SYSCALL
	RET

other:
	MOVQ ·nextBusHandler(SB), AX
	JMP  AX

TEXT ·addressOfBusHandler(SB),NOSPLIT,$0-8
	MOVQ $·busHandler(SB), AX
	MOVQ AX, ret+0(FP)
	RET
