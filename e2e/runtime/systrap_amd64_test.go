package runtime

import (
	"testing"

	"cubby/e2e/harness"
)

// Systrap maps a table named [usertrap] into a process when it first patches one of its system calls.
func TestOnlyLongRunningProgramsHaveTheirSystemCallsPatched(t *testing.T) {
	t.Parallel()
	sb := harness.Start(t, harness.Options{}).Create(t, nil)
	harness.WantOutput(t, sb, `cat /proc/self/maps | grep -c usertrap || true`, "0")

	// The subshell is new, but inherits a patched wait4, which the stop interrupts.
	harness.WantOutput(t, sb, `for i in {1..100}; do /bin/true; done
		grep -c usertrap /proc/$$/maps
		await() { until read _ _ state _ < /proc/$!/stat; [ $state = $1 ]; do :; done; }
		mkfifo /tmp/started /tmp/end
		(sh -c 'echo > /tmp/started; read x < /tmp/end'; echo survived) &
		read x < /tmp/started
		await S
		kill -STOP $!
		await T
		kill -CONT $!
		echo > /tmp/end
		wait`, "1\nsurvived")
}
