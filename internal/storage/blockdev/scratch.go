package blockdev

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// These bound the memory that users can take by asking for disks of many sizes.
const (
	maxBlanks     = 16
	maxBlankBytes = 16 << 20
)

// blanks caches packed empty disks by size and flags, since copying one takes a tenth of the time of formatting.
var blanks = struct {
	sync.Mutex
	packed map[string][]byte
}{packed: map[string][]byte{}}

// scratchFeatures leave out what only a disk that survives a crash of the host needs.
const scratchFeatures = "^has_journal,^resize_inode,^sparse_super,sparse_super2"

// MakeScratch writes an empty disk with no journal and no spare superblocks.
func MakeScratch(ctx context.Context, path string, sizeMB int) error {
	return makeBlank(ctx, path, sizeMB, "-O", scratchFeatures, "-G", "4096", "-E", "nodiscard,lazy_itable_init=1,num_backup_sb=0")
}

// MakeThin writes a scratch disk for OpenThin.
func MakeThin(ctx context.Context, path string, sizeMB int) error {
	// Space is reserved by the block group, but each group's bitmaps have to be written.
	groupBytes := 32 << 20
	if sizeMB > 32<<10 {
		groupBytes = 128 << 20
	}
	// With either kind of checksum, groups are marked as unused, and the allocator takes those
	// as readily as the ones that it has loaded. After a discard, mkfs clears no inode table.
	return makeBlank(ctx, path, sizeMB, "-O", scratchFeatures+",^metadata_csum,^metadata_csum_seed,^uninit_bg",
		"-g", fmt.Sprint(groupBytes/BlockBytes), "-G", "131072", "-E", "discard,num_backup_sb=0")
}

func makeBlank(ctx context.Context, path string, sizeMB int, flags ...string) error {
	key := fmt.Sprint(sizeMB, flags)
	blanks.Lock()
	blank := blanks.packed[key]
	blanks.Unlock()
	if blank != nil {
		return Unpack(path, int64(sizeMB)<<20, bytes.NewReader(blank))
	}
	if err := Format(ctx, path, sizeMB, flags...); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil || stat.Blocks*512 > maxBlankBytes {
		return err
	}
	var packed bytes.Buffer
	if err := Pack(&packed, file); err != nil {
		return err
	}
	blanks.Lock()
	defer blanks.Unlock()
	if len(blanks.packed) >= maxBlanks {
		clear(blanks.packed)
	}
	blanks.packed[key] = packed.Bytes()
	return nil
}
