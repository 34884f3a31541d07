package spawn

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// The clock keeps running while a sandbox is paused, but a pause must not use up a command's timeout. So the timeout
// is counted in steps, and a step that fires more than pauseThreshold late does not count.
const (
	countdownStep  = 2 * time.Second
	pauseThreshold = 2 * time.Second
)

func (p *Process) countDownLocked(timeout, left time.Duration) {
	step, began := min(left, countdownStep), time.Now()
	p.deadline = time.AfterFunc(step, func() {
		if passed := time.Since(began); passed < step+pauseThreshold {
			left -= passed
		}
		if left <= 0 {
			p.expire(timeout)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.Running() {
			p.countDownLocked(timeout, left)
		}
	})
}

func (p *Process) expire(timeout time.Duration) {
	p.mu.Lock()
	if p.Running() {
		p.timedOut = true
		p.failure = fmt.Sprintf("timed out: the command was killed after %v", timeout.Round(10*time.Millisecond))
	}
	p.mu.Unlock()
	p.Signal(unix.SIGKILL)
}
