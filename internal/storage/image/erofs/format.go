// Package erofs writes a tree as an EROFS image, and reads such an image back.
//
// It writes the part of the format that gVisor mounts and can map into memory:
// no compression, no extended attributes, and every file's data in whole
// blocks. The format is described at https://erofs.docs.kernel.org.
package erofs

import (
	"io/fs"

	"golang.org/x/sys/unix"
	disk "gvisor.dev/gvisor/pkg/erofs"
)

const (
	blockBits = 12
	blockSize = 1 << blockBits
	slotSize  = 1 << disk.InodeSlotBits
)

// fileType pairs a type of node with its codes in an inode and in a folder.
type fileType struct {
	mode   uint16
	dirent uint8
}

var fileTypes = map[fs.FileMode]fileType{
	0:                {unix.S_IFREG, 1},
	fs.ModeDir:       {unix.S_IFDIR, 2},
	fs.ModeNamedPipe: {unix.S_IFIFO, 5},
	fs.ModeSymlink:   {unix.S_IFLNK, 7},
}

var specialBits = map[fs.FileMode]uint16{
	fs.ModeSetuid: unix.S_ISUID,
	fs.ModeSetgid: unix.S_ISGID,
	fs.ModeSticky: unix.S_ISVTX,
}

func encodeMode(mode fs.FileMode) uint16 {
	encoded := fileTypes[mode.Type()].mode | uint16(mode.Perm())
	for flag, bit := range specialBits {
		if mode&flag != 0 {
			encoded |= bit
		}
	}
	return encoded
}

func decodeMode(encoded uint16) fs.FileMode {
	mode := fs.FileMode(encoded).Perm()
	for flag, codes := range fileTypes {
		if encoded&unix.S_IFMT == codes.mode {
			mode |= flag
		}
	}
	for flag, bit := range specialBits {
		if encoded&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
