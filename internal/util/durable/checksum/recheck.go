package checksum

import (
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// verdictLife bounds how long damage beneath the file system, which leaves a version as it was, goes unseen.
	verdictLife = 24 * time.Hour
	// recheckPause follows each read, and so leaves most of the disk and the CPU to others.
	recheckPause = 4 * time.Millisecond
)

// RecheckIfExpired slowly rereads a file from disk if it was last found intact too long ago. Check returns the old
// verdict meanwhile.
func (d *Digests) RecheckIfExpired(ctx context.Context, path, digest string) error {
	last, _ := d.verdicts.Load(path)
	known, ok := last.(verdict)
	if !ok || known.err != nil || time.Since(known.at).Abs() < verdictLife {
		return nil
	}
	return d.judge(path, func(file *os.File) error {
		// Direct reads leave the page cache to those who use the file. Not every file system has them.
		if _, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_DIRECT); err != nil {
			Evict(file)
		}
		return CompareSHA256(ctx, slowReader{file}, digest)
	})
}

// slowReader needs a buffer of whole pages, as CompareSHA256's is.
type slowReader struct{ file *os.File }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(recheckPause)
	n, err := r.file.Read(p)
	if err == nil && n%512 != 0 {
		// This is the end, and a direct read from such an offset may be refused.
		err = io.EOF
	}
	return n, err
}
