// Package checksum finds out whether a stored file is still what was written.
package checksum

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	// BlockBytes is the unit in which file systems share data, so a cloned range is whole blocks.
	BlockBytes = 4096
	sumBytes   = 8
	// windowBytes is how much of a file one goroutine has mapped at a time.
	windowBytes = 8 << 20
)

// ErrMismatch is wrapped by every error that says that a file is not what was written.
var ErrMismatch = errors.New("differs from what was saved")

// File holds the checksums of one file.
type File struct {
	Name string
	Size int64
	// Blocks has the XXH3-64 of each block, in little-endian order. A sum depends on
	// nothing but the block's bytes, so it can follow the block to any offset of any file.
	Blocks []byte
}

func blockCount(size int64) int64 { return (size + BlockBytes - 1) / BlockBytes }

// Sum reads a whole file. It leaves Name to the caller.
func Sum(ctx context.Context, file *os.File) (File, error) {
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	sums := File{Size: info.Size(), Blocks: make([]byte, blockCount(info.Size())*sumBytes)}
	return sums, eachBlock(ctx, file, sums.Size, func(number int64, sum uint64) error {
		binary.LittleEndian.PutUint64(sums.Blocks[number*sumBytes:], sum)
		return nil
	})
}

// Check reads a whole file and compares it with its sums.
func (f File) Check(ctx context.Context, file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() != f.Size {
		return fmt.Errorf("%s %w: it has %d bytes, and had %d", f.Name, ErrMismatch, info.Size(), f.Size)
	}
	return eachBlock(ctx, file, f.Size, func(number int64, sum uint64) error {
		if sum != binary.LittleEndian.Uint64(f.Blocks[number*sumBytes:]) {
			return fmt.Errorf("%s %w, in the block at byte %d", f.Name, ErrMismatch, number*BlockBytes)
		}
		return nil
	})
}

// eachBlock hashes in parallel, and straight from the page cache: a copy would cost as much as the hash.
func eachBlock(ctx context.Context, file *os.File, size int64, visit func(number int64, sum uint64) error) error {
	hashing, failed := errgroup.WithContext(ctx)
	hashing.SetLimit(runtime.GOMAXPROCS(0))
	for offset := int64(0); offset < size && failed.Err() == nil; offset += windowBytes {
		hashing.Go(func() error {
			return withWindow(file, offset, min(windowBytes, size-offset), func(window []byte) error {
				for at := 0; at < len(window); at += BlockBytes {
					sum := xxh3.Hash(window[at:min(at+BlockBytes, len(window))])
					if err := visit((offset+int64(at))/BlockBytes, sum); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	if err := hashing.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// withWindow maps a part of a file. A read that fails, or a file that is cut meanwhile, raises SIGBUS, which becomes EIO.
func withWindow(file *os.File, offset, length int64, read func([]byte) error) (err error) {
	window, err := unix.Mmap(int(file.Fd()), offset, int(length), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return &os.PathError{Op: "mmap", Path: file.Name(), Err: err}
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		_ = unix.Munmap(window) // It fails only for what is not mapped.
		switch panicked := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = &os.PathError{Op: "read", Path: file.Name(), Err: unix.EIO}
		default:
			panic(panicked)
		}
	}()
	return read(window)
}
