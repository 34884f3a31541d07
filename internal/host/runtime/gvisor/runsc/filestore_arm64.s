#include "go_asm.h"
#include "textflag.h"

#define SYS_NANOSLEEP 101
#define BUS_ADRERR 2
#define SI_CODE 8
#define SI_ADDR 16

// R0, R1 and R2 hold the signal, its siginfo and its context, which the next handler needs.
TEXT ·busHandler(SB),NOSPLIT|NOFRAME,$0
	MOVW SI_CODE(R1), R9
	CMPW $BUS_ADRERR, R9
	BNE  other
	MOVD ·filestoreChunks(SB), R9
	CBZ  R9, other
	LDAR (R9), R9
	CBZ  R9, other
	MOVD 8(R9), R10 // The slice's length.
	MOVD (R9), R9
	MOVD SI_ADDR(R1), R11
	MOVD $const_chunkSize, R12

next:
	CBZ  R10, other
	MOVD chunk_mapping(R9), R13
	SUB  R13, R11, R13
	CMP  R12, R13
	BLO  wait
	ADD  $chunk__size, R9
	SUB  $1, R10
	B    next

wait:
	MOVD ·diskRetries(SB), R9
	MOVWU (R9), R10 // Threads may lose each other's counts: only a change matters.
	ADDW $1, R10
	MOVW R10, (R9)
	MOVD $·retryInterval(SB), R0
	MOVD ZR, R1
	MOVD $SYS_NANOSLEEP, R8
	SVC
	RET

other:
	MOVD ·nextBusHandler(SB), R9
	B    (R9)

TEXT ·addressOfBusHandler(SB),NOSPLIT,$0-8
	MOVD $·busHandler(SB), R9
	MOVD R9, ret+0(FP)
	RET
