package spawn

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"sync"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/proto/processpb"
)

// devNull is opened once for all commands.
var devNull = sync.OnceValues(func() (int, error) {
	return unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
})

// stdio holds both ends of a new process's input and output. The child's ends are raw file descriptors, which saves
// the system calls that an os.File costs.
type stdio struct {
	child     [3]uintptr
	childEnds []int

	// input is nil if stdin is /dev/null. A terminal is both input and the only output.
	input   *os.File
	outputs map[Stream]*os.File
}

func openStdio(command Command) (*stdio, error) {
	size, err := windowSize(command.Terminal)
	if err != nil {
		return nil, err
	}
	streams := &stdio{outputs: map[Stream]*os.File{}}
	uid, gid := int(command.Actor.UID), int(command.Actor.GID)
	if command.Terminal != nil {
		err = streams.openTerminal(size, uid, gid)
	} else {
		err = streams.openPipes(command.Stdin, uid, gid)
	}
	if err != nil {
		streams.closeChildEnds()
		streams.closeOwnEnds()
		return nil, rpc.Errorf(connect.CodeResourceExhausted, "open the command's input and output: %w", err)
	}
	return streams, nil
}

func (s *stdio) openPipes(stdin bool, uid, gid int) error {
	for fd := range s.child {
		if fd == unix.Stdin && !stdin {
			null, err := devNull()
			if err != nil {
				return err
			}
			s.child[fd] = uintptr(null)
			continue
		}
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		own, child := ends[0], ends[1]
		if fd == unix.Stdin {
			own, child = child, own
		}
		s.child[fd], s.childEnds = uintptr(child), append(s.childEnds, child)
		_, err := unix.FcntlInt(uintptr(own), unix.F_SETFL, unix.O_NONBLOCK)
		file := os.NewFile(uintptr(own), "pipe")
		switch fd {
		case unix.Stdin:
			s.input = file
		case unix.Stdout:
			s.outputs[Stdout] = file
		default:
			s.outputs[Stderr] = file
		}
		if err != nil {
			return err
		}
		// Only a pipe's owner may open it again, as "echo > /dev/stderr" does.
		if err := unix.Fchown(child, uid, gid); err != nil {
			return err
		}
	}
	return nil
}

// openTerminal keeps the master non-blocking, which pty libraries do not: a read must not occupy a thread, and must
// be able to time out.
func (s *stdio) openTerminal(size *unix.Winsize, uid, gid int) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("open /dev/ptmx: %w", err)
	}
	s.input = os.NewFile(uintptr(master), "terminal")
	s.outputs[Terminal] = s.input
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	replica, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return err
	}
	s.child, s.childEnds = [3]uintptr{uintptr(replica), uintptr(replica), uintptr(replica)}, []int{replica}
	if err := unix.Fchown(replica, uid, gid); err != nil {
		return err
	}
	return unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, size)
}

func windowSize(terminal *processpb.PTY) (*unix.Winsize, error) {
	cols, rows := terminal.GetSize().GetCols(), terminal.GetSize().GetRows()
	if cols > math.MaxUint16 || rows > math.MaxUint16 {
		return nil, rpc.Invalid("a terminal has at most %d columns and rows, not %d by %d", math.MaxUint16, cols, rows)
	}
	return &unix.Winsize{Col: uint16(cols), Row: uint16(rows)}, nil
}

func (s *stdio) closeChildEnds() {
	for _, fd := range s.childEnds {
		_ = unix.Close(fd)
	}
}

func (s *stdio) closeOwnEnds() {
	_ = s.input.Close()
	for _, output := range s.outputs {
		_ = output.Close()
	}
}
