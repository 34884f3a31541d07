package blockdev

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// group is one of ext4's block groups.
type group struct {
	// data is its blocks but for inode tables. table is its own inodes, which lie in another group.
	data      []Extent
	dataBytes int64
	table     Extent

	freeBytes, freeInodes int64
}

func (g *group) isEmpty() bool { return g.freeBytes >= g.dataBytes }

// groupTable follows the group descriptors of a file system that only the host's kernel
// writes. They are read through the device's cache, where a mounted ext4 keeps them up to date.
type groupTable struct {
	groups         []group
	inodesPerGroup int64

	device      *os.File
	descriptors []byte
}

// The offsets are from Linux's Documentation/filesystems/ext4: super.rst and group_descr.rst.
func le16(data []byte, offset int) int64 { return int64(binary.LittleEndian.Uint16(data[offset:])) }
func le32(data []byte, offset int) int64 { return int64(binary.LittleEndian.Uint32(data[offset:])) }

func readGroups(device *os.File) (*groupTable, error) {
	super := make([]byte, 1024)
	if _, err := device.ReadAt(super, 1024); err != nil {
		return nil, err
	}
	blocks, perGroup, descriptorBytes := le32(super, 0x4)|le32(super, 0x150)<<32, le32(super, 0x20), max(le16(super, 0xFE), 32)
	if le16(super, 0x38) != unix.EXT4_SUPER_MAGIC || perGroup == 0 {
		return nil, errors.New("the disk holds no ext4")
	}
	count := (blocks + perGroup - 1) / perGroup
	t := &groupTable{
		groups: make([]group, count), inodesPerGroup: le32(super, 0x28),
		device: device, descriptors: make([]byte, count*descriptorBytes),
	}
	if err := t.refresh(); err != nil {
		return nil, err
	}
	tables := make([]Extent, count)
	for i := range t.groups {
		block := le32(t.descriptor(i), 0x8)
		if descriptorBytes > 32 {
			block |= le32(t.descriptor(i), 0x28) << 32
		}
		tables[i] = Extent{block * BlockBytes, t.inodesPerGroup * le16(super, 0x58)}
		t.groups[i].table = tables[i]
	}
	tables = merge(tables)
	for i := range count {
		g := &t.groups[i]
		g.data = subtract(Extent{i * perGroup * BlockBytes, min(perGroup, blocks-i*perGroup) * BlockBytes}, tables)
		for _, part := range g.data {
			g.dataBytes += part.Length
		}
	}
	return t, nil
}

func (t *groupTable) descriptor(i int) []byte {
	return t.descriptors[i*(len(t.descriptors)/len(t.groups)):]
}

func (t *groupTable) refresh() error {
	if _, err := t.device.ReadAt(t.descriptors, BlockBytes); err != nil {
		return err
	}
	for i := range t.groups {
		t.groups[i].freeBytes, t.groups[i].freeInodes = le16(t.descriptor(i), 0xC)*BlockBytes, le16(t.descriptor(i), 0xE)
	}
	return nil
}

// loadGroups makes ext4's allocator load the groups in that part of the device, by requesting their map.
func loadGroups(root *os.File, part Extent) error {
	// From linux/fsmap.h; package unix lacks it.
	const getFSMap = 0xC0C0583B
	type key struct {
		device, flags                   uint32
		physical, owner, offset, length uint64
		_                               [3]uint64
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(root.Fd()), &stat); err != nil {
		return os.NewSyscallError("fstat", err)
	}
	// With a record count of zero, the kernel only counts the records.
	request := struct {
		_         [8]uint64
		low, high key
	}{
		low:  key{device: uint32(stat.Dev), physical: uint64(part.Offset)},
		high: key{device: uint32(stat.Dev), physical: uint64(part.end() - 1)},
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), getFSMap, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return os.NewSyscallError("getfsmap", errno)
	}
	return nil
}

func (e Extent) end() int64 { return e.Offset + e.Length }

// merge sorts extents, and joins those that touch.
func merge(parts []Extent) (merged []Extent) {
	slices.SortFunc(parts, func(a, b Extent) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, part := range parts {
		if last := len(merged) - 1; last >= 0 && merged[last].end() == part.Offset {
			merged[last].Length += part.Length
		} else {
			merged = append(merged, part)
		}
	}
	return merged
}

// subtract returns what is left of whole without the sorted holes.
func subtract(whole Extent, holes []Extent) (left []Extent) {
	start := whole.Offset
	for _, hole := range holes {
		if end := min(hole.Offset, whole.end()); end > start {
			left = append(left, Extent{start, end - start})
		}
		start = max(start, hole.end())
	}
	if start < whole.end() {
		left = append(left, Extent{start, whole.end() - start})
	}
	return left
}
