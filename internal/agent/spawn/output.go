package spawn

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	readSize = 64 << 10
	// maxPipeSize is the most that a process can have left in a pipe when it exited.
	maxPipeSize = 1 << 20

	// smallRead is below a terminal's buffer, so that no program waits for room while its output gathers.
	smallRead            = 4000
	readsBeforeGathering = 8
	gatherTime           = time.Millisecond
)

var readBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// pump forwards one stream's output until the stream closes, or until drainTimeout after the process exits.
func (p *Process) pump(stream Stream, file *os.File) {
	report := func(data []byte) { p.output(stream, data) }
	err := readAll(file, report)
	heldOpen := errors.Is(err, os.ErrDeadlineExceeded)
	if heldOpen {
		// A slow reader may have used up the timeout while the process's own output is still in the pipe.
		_ = file.SetReadDeadline(time.Time{})
		for left := maxPipeSize; left > 0; {
			n, err := readOnce(file, false, report)
			if err != nil {
				break
			}
			left -= n
		}
	}
	p.mu.Lock()
	delete(p.outputs, stream)
	p.mu.Unlock()
	p.release()

	if heldOpen {
		// Closing now would kill the descendants with SIGPIPE when they next write.
		_ = readAll(file, func([]byte) {})
	}
	if p.isTerminal {
		// Closing sooner would send SIGHUP to a process that has only redirected its output.
		<-p.exited
	}
	_ = file.Close()
}

// readAll lets a run of quick, small writes gather, since each read costs a wake-up and a message.
func readAll(file *os.File, report func([]byte)) error {
	for run := 0; ; {
		began := time.Now()
		n, err := readOnce(file, true, report)
		if err != nil {
			return err
		}
		if run++; n >= smallRead || time.Since(began) > gatherTime {
			run = 0
		}
		if run > readsBeforeGathering {
			time.Sleep(gatherTime)
		}
	}
}

// readOnce holds a buffer only while there is data, so a quiet process costs none.
func readOnce(file *os.File, wait bool, report func([]byte)) (int, error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var n int
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		buffer := readBuffers.Get().(*[readSize]byte)
		defer readBuffers.Put(buffer)
		for readErr = unix.EINTR; errors.Is(readErr, unix.EINTR); {
			n, readErr = unix.Read(int(fd), buffer[:])
		}
		if n > 0 {
			report(buffer[:n])
		}
		return !wait || !errors.Is(readErr, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return 0, err
	case readErr != nil:
		return 0, readErr
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}
