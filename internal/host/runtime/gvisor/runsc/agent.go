package runsc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/storage/image/erofs"
	"cubby/internal/storage/image/tree"
)

// SmallAgent and SmallKernel are the programs that main has embedded. The whole binary stands in for an empty one.
var SmallAgent, SmallKernel string

// complete is the mode of an agent image that has been written to its end.
const complete = 0o444

// openAgentImage fills the shared file if nobody has, and opens it read-only. The image must be the
// same to the byte whenever one build writes it, since saved memory refers to offsets in it.
func openAgentImage(shared *os.File, binary string) (*os.File, error) {
	name := fmt.Sprint("/proc/self/fd/", shared.Fd())
	if info, err := shared.Stat(); err != nil || info.Mode().Perm() != complete {
		if err := fillAgentImage(name, binary); err != nil {
			return nil, fmt.Errorf("writing the agent's file system: %w", err)
		}
	}
	return os.Open(name)
}

func fillAgentImage(name, binary string) error {
	image, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := unix.Flock(int(image.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	// A child that is being started shares the lock for a moment.
	defer func() { _ = unix.Flock(int(image.Fd()), unix.LOCK_UN) }()
	if info, err := image.Stat(); err != nil || info.Mode().Perm() == complete {
		return err
	}
	program := tree.File(0o755, nil)
	program.Content = io.NewSectionReader(strings.NewReader(SmallAgent), 0, int64(len(SmallAgent)))
	if SmallAgent == "" {
		whole, err := os.Open(binary)
		if err != nil {
			return err
		}
		defer whole.Close()
		size, err := whole.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		program.Content = io.NewSectionReader(whole, 0, size)
	}
	files, buffered := tree.New(tree.Dir(0o755)), bufio.NewWriter(image)
	if err := files.Put(path.Base(agentPath), program); err != nil {
		return err
	}
	// Without the sync, a full disk could lose pages that the kernels have yet to read.
	if err := errors.Join(erofs.Write(context.Background(), buffered, files), buffered.Flush(), image.Sync()); err != nil {
		return err
	}
	return image.Chmod(complete)
}
