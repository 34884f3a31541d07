package microvm

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// listen makes a Unix socket in the machine's folder, for another process to accept on.
func (m *machine) listen(name string) (*os.File, error) {
	return m.socket(name, 0, func(fd int, address unix.Sockaddr) error {
		return errors.Join(unix.Bind(fd, address), unix.Listen(fd, 16))
	})
}

// dial does not wait, even for a listener that has stopped accepting.
func (m *machine) dial(name string) (*os.File, error) {
	return m.socket(name, unix.SOCK_NONBLOCK, unix.Connect)
}

func (m *machine) socket(name string, flags int, use func(fd int, address unix.Sockaddr) error) (*os.File, error) {
	// The folder's own path may be longer than an address can be.
	dir, err := os.Open(m.Dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|flags, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	socket := os.NewFile(uintptr(fd), name)
	if err := use(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)}); err != nil {
		socket.Close()
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return socket, nil
}
