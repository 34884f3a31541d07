package server

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/util/wait"
)

const (
	// reserveFile reserves disk space for the next start, which must write before anyone can ask it to free some.
	reserveFile    = "reserve"
	reserveBytes   = 32 << 20
	refillInterval = 5 * time.Second
)

// keepReserve reserves the space again after a start: what it can now, and the rest once the disk has enough.
func (s *Server) keepReserve(ctx context.Context) {
	if s.growReserve(min(reserveBytes, s.freeBytes()/2)) {
		return
	}
	s.inBackground(ctx, func(ctx context.Context) {
		for s.freeBytes() < 2*reserveBytes || !s.growReserve(reserveBytes) {
			if wait.For(ctx, refillInterval) != nil {
				return
			}
		}
	})
}

// growReserve reports whether the reserve is complete, or the file system cannot have one.
func (s *Server) growReserve(size int64) bool {
	file, err := os.OpenFile(s.path(reserveFile), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return false
	}
	defer file.Close()
	err = unix.Fallocate(int(file.Fd()), 0, 0, size)
	return err == nil && size == reserveBytes || errors.Is(err, unix.EOPNOTSUPP)
}

func (s *Server) freeBytes() int64 {
	var disk unix.Statfs_t
	_ = unix.Statfs(s.config.DataDir, &disk) // An error counts as no free space.
	return int64(disk.Bfree) * disk.Bsize
}
