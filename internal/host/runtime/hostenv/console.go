package hostenv

import (
	"bytes"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ConsoleBytes is enough for a machine's first error messages.
const ConsoleBytes = 8 << 10

// NewConsole makes a standard stream for a machine. It is a file in memory that
// cannot grow, since the guest can write to it; and it is not /dev/null, since
// runtimes change its owner.
func NewConsole(size int64) (*os.File, error) {
	fd, err := unix.MemfdCreate("console", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	console := os.NewFile(uintptr(fd), "console")
	err = console.Truncate(size)
	_, sealErr := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	if err := errors.Join(err, sealErr); err != nil {
		console.Close()
		return nil, err
	}
	return console, nil
}

// FirstLine returns the first line written to a console or a log.
func FirstLine(file *os.File) string {
	content := make([]byte, 1024)
	length, _ := file.ReadAt(content, 0)
	line, _, _ := bytes.Cut(bytes.Trim(content[:length], "\x00\r\n"), []byte("\n"))
	return string(bytes.ToValidUTF8(bytes.TrimSpace(line), nil))
}
