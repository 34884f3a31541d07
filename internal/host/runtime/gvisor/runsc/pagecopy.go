package runsc

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/memmap"
	pgallocpb "gvisor.dev/gvisor/pkg/sentry/pgalloc/pgalloc_metadata_go_proto"
	"gvisor.dev/gvisor/pkg/sentry/usage"

	"cubby/internal/host/runtime/gvisor"
)

// The clones of a snapshot share one copy of its anonymous pages, which the server makes. The copy is a sealed memfd
// and not the snapshot's own file, so that no kernel, no damage to the disk and no read error can change a clone's memory.

const (
	// minShared is the least that is worth slower first writes.
	minShared = 32 << 20
	// minRun leaves out scattered pages, since each run costs mappings on the host.
	minRun = 64 << 10
	// maxMetadata is far above the few megabytes of a large machine.
	maxMetadata = 64 << 20
)

// anonymousRuns returns the long runs of anonymous pages in a pages file, in order. The
// metadata is untrusted, but ranges that pass these checks lie one after another in the file.
func anonymousRuns(metadata []byte) (runs []span, err error) {
	const header = 8
	if len(metadata) < header || binary.LittleEndian.Uint64(metadata) > uint64(len(metadata)-header) {
		return nil, io.ErrUnexpectedEOF
	}
	// The guest's memory comes first, before the overlay's files.
	var memory pgallocpb.MemoryFileMetadataProto
	if err := proto.Unmarshal(metadata[header:][:binary.LittleEndian.Uint64(metadata)], &memory); err != nil {
		return nil, err
	}
	var offset, previousEnd uint64
	for _, each := range memory.MemAcct {
		if each.Start < previousEnd || each.End <= each.Start || !hostarch.IsPageAligned(each.Start|each.End) {
			return nil, fmt.Errorf("the range %#x-%#x is out of order", each.Start, each.End)
		}
		previousEnd = each.End
		if !each.KnownCommitted {
			continue
		}
		if usage.MemoryKind(each.Kind) == usage.Anonymous {
			runs = appendSpan(runs, span{memmap.FileRange{Start: each.Start, End: each.End}, offset})
		}
		offset += each.End - each.Start
	}
	return slices.DeleteFunc(runs, func(run span) bool { return run.Length() < minRun }), nil
}

// pageCopy is the copy of one pages file, for as long as a kernel of this server uses it.
type pageCopy struct {
	version fileVersion
	file    func() (*os.File, error)
	users   int
}

// fileVersion tells a warm snapshot from one that was taken again under the same name.
type fileVersion struct {
	device, inode uint64
	changed       unix.Timespec
}

var pageCopies = struct {
	sync.Mutex
	byVersion map[fileVersion]*pageCopy
}{byVersion: map[fileVersion]*pageCopy{}}

// openPageCopy returns the copy of a pages file, which it makes unless another kernel has it. It returns no file
// if that would have fewer bytes than least, and an error if more than most. The caller calls any release that it gets.
func openPageCopy(metadata, pages *os.File, least, most int64) (file *os.File, release func(), err error) {
	encoded, err := io.ReadAll(io.NewSectionReader(metadata, 0, maxMetadata))
	runs, parseErr := anonymousRuns(encoded)
	var stat unix.Stat_t
	err = errors.Join(err, parseErr, unix.Fstat(int(pages.Fd()), &stat))
	switch size := totalLength(runs); {
	case err != nil || size < uint64(least):
		return nil, nil, err
	case size > uint64(most):
		return nil, nil, fmt.Errorf("the snapshot claims %d bytes of memory", size)
	}
	version := fileVersion{stat.Dev, stat.Ino, stat.Ctim}
	pageCopies.Lock()
	shared := pageCopies.byVersion[version]
	if shared == nil {
		// Whoever runs this, the first caller waits for it too, and so keeps its files open.
		shared = &pageCopy{version: version, file: sync.OnceValues(func() (*os.File, error) { return copyPages(pages, runs) })}
		pageCopies.byVersion[version] = shared
	}
	shared.users++
	pageCopies.Unlock()
	file, err = shared.file()
	return file, sync.OnceFunc(shared.release), err
}

func (c *pageCopy) release() {
	pageCopies.Lock()
	defer pageCopies.Unlock()
	if c.users--; c.users == 0 {
		delete(pageCopies.byVersion, c.version)
		file, _ := c.file()
		// If this is the last reference, closing frees all the pages.
		go file.Close()
	}
}

// copyPages writes the anonymous runs one after another into a memfd, and returns that sealed and read-only.
func copyPages(pages *os.File, runs []span) (*os.File, error) {
	fd, err := unix.MemfdCreate(gvisor.SharedPagesName, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	defer unix.Close(fd)
	for _, run := range runs {
		for offset, end := int64(run.offset), int64(run.offset+run.Length()); offset < end; {
			sent, err := unix.Sendfile(fd, int(pages.Fd()), &offset, int(end-offset))
			if err != unix.EINTR && sent <= 0 {
				return nil, cmp.Or(err, io.ErrUnexpectedEOF)
			}
		}
	}
	const seals = unix.F_SEAL_WRITE | unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals); err != nil {
		return nil, os.NewSyscallError("fcntl", err)
	}
	// Before Linux 6.7, a sealed memfd can be mapped as shared only through a read-only descriptor.
	return os.Open(fmt.Sprint("/proc/self/fd/", fd))
}
