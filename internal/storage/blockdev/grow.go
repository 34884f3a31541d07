package blockdev

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/util/headroom"
)

const (
	// ThinIdleBytes is the most that a thin disk of up to 32 GB takes of the host while little is written to it.
	ThinIdleBytes = 112 << 20

	// minMargin is kept reserved in empty groups. As the disk is written to, up to extraMargin is added.
	minMargin, extraMargin = 64 << 20, 256 << 20
	// slack is the end of the margin, which no write may count on, as ext4 leaves gaps and adds blocks of its own.
	slack = 16 << 20
	// inodeMargin is kept reserved too. Below minInodes, the disk is unsafe.
	inodeMargin, minInodes = 32 << 10, 8 << 10
)

// The flags in Thin.reserved.
const (
	dataReserved = 1 << iota
	tableReserved
	// fromHeadroom marks data that was reserved out of the host's headroom, until the headroom is free again.
	fromHeadroom
)

// SpaceState says whether the host has space for a thin disk's writes.
type SpaceState int

const (
	// Enough means that the whole margin is reserved.
	Enough SpaceState = iota
	// Short means that writes fail with ENOSPC once the rest of the margin is used.
	Short
	// Unsafe means that ext4 would accept writes that could not be kept, so the writers must be stopped.
	Unsafe
)

// Grow reserves space on the host for all that the disk holds, plus a margin. It also makes ext4 reject any
// write that fits neither the reservation nor the host's free space, which stays in force without further calls.
func (d *Thin) Grow() (SpaceState, error) {
	var own, host unix.Statfs_t
	if err := errors.Join(statFS(d.root, &own), statFS(d.image, &host)); err != nil {
		return Unsafe, err
	}
	hostFree, ownFree := int64(host.Bavail)*host.Bsize, int64(own.Bfree)*BlockBytes
	if err := d.refresh(); err != nil {
		return Unsafe, err
	}
	d.readReserved()
	// Blocks that statfs counts as used, and no group does, are delayed allocations.
	delayed := -ownFree
	for i := range d.groups {
		delayed += d.groups[i].freeBytes
	}
	delayed = max(delayed, 0)
	d.cannotReserve = d.cannotReserve || CopiesOnWrite(&host)
	if !d.cannotReserve {
		extra := min(int64(own.Blocks)*BlockBytes-ownFree, extraMargin, max(hostFree-headroom.Bytes, 0)/8)
		hostFree = d.reserve(hostFree, delayed, minMargin+extra/slack*slack)
	}
	state, allowed := d.assess(hostFree, delayed)
	// ext4 keeps this much for itself by default.
	withheld := min(int64(own.Blocks)/50, 4096)
	if allowed < ownFree {
		withheld = max(withheld, (ownFree-max(allowed, 0))/BlockBytes)
	}
	if err := d.set("reserved_clusters", withheld); err != nil {
		return Unsafe, err
	}
	d.last.Store(&measurement{countsOf(&own, &host), time.Now()})
	return state, nil
}

type reservation struct {
	// emptyBytes leaves out groups that are in use, whose free blocks may be too scattered for the allocator.
	emptyBytes, inodes int64
	// headroomBytes is the part of emptyBytes that is only for what has been written already.
	headroomBytes int64
	// uncovered means that some blocks or inodes in use have no space reserved.
	uncovered          bool
	allData, allTables bool
}

func (d *Thin) sumReserved() reservation {
	s := reservation{allData: true, allTables: true}
	for i := range d.groups {
		g := &d.groups[i]
		if d.reserved[i]&dataReserved == 0 {
			s.allData, s.uncovered = false, s.uncovered || !g.isEmpty()
		} else if g.isEmpty() {
			s.emptyBytes += g.dataBytes
			if d.reserved[i]&fromHeadroom != 0 {
				s.headroomBytes += g.dataBytes
			}
		}
		if d.reserved[i]&tableReserved == 0 {
			s.allTables, s.uncovered = false, s.uncovered || g.freeInodes < d.inodesPerGroup
		} else {
			s.inodes += g.freeInodes
		}
	}
	return s
}

// assess returns the disk's state, and how many more bytes may be accepted.
func (d *Thin) assess(hostFree, delayed int64) (state SpaceState, allowed int64) {
	spare := hostFree - headroom.Bytes
	if d.cannotReserve {
		switch allowed = spare - delayed; {
		case allowed < -headroom.Bytes/2:
			return Unsafe, 0
		case allowed < minMargin:
			return Short, allowed
		}
		return Enough, allowed
	}
	s := d.sumReserved()
	switch margin := s.emptyBytes - s.headroomBytes - delayed; {
	case s.uncovered, !s.allTables && s.inodes < minInodes:
		return Unsafe, 0
	case s.allData:
		return Enough, 1 << 62
	case margin < minMargin:
		return Short, margin - slack
	default:
		return Enough, margin - slack + max(spare, 0)
	}
}

// reserve reserves what it can, and returns the host's remaining free
// space. Only what has been written already may use the headroom.
func (d *Thin) reserve(hostFree, delayed, margin int64) int64 {
	var data, tables []Extent
	before := slices.Clone(d.reserved)
	if hostFree >= headroom.Bytes {
		for i := range d.reserved {
			d.reserved[i] &^= fromHeadroom
		}
	}
	// An allocation that fails keeps what it got, and so would fill the host.
	claim := func(i int, flag byte, bytes, floor int64) bool {
		if d.reserved[i]&flag != 0 || bytes > 0 && hostFree-bytes < floor {
			return false
		}
		d.reserved[i] |= flag
		hostFree -= bytes
		return true
	}
	takeData := func(i int, floor int64) int64 {
		if !claim(i, dataReserved, d.groups[i].dataBytes, floor) {
			return 0
		}
		if hostFree < headroom.Bytes {
			d.reserved[i] |= fromHeadroom
		}
		data = append(data, d.groups[i].data...)
		return d.groups[i].dataBytes
	}
	takeTable := func(i int, floor int64) int64 {
		if !claim(i, tableReserved, d.groups[i].table.Length, floor) {
			return 0
		}
		tables = append(tables, d.groups[i].table)
		return d.inodesPerGroup
	}
	for i := range d.groups {
		if !d.groups[i].isEmpty() {
			takeData(i, 0)
		}
		if d.groups[i].freeInodes < d.inodesPerGroup {
			takeTable(i, 0)
		}
	}
	s := d.sumReserved()
	for i := 0; i < len(d.groups) && s.emptyBytes < delayed; i++ {
		s.emptyBytes += takeData(i, 0)
	}
	for i := 0; i < len(d.groups) && s.inodes < inodeMargin; i++ {
		s.inodes += takeTable(i, headroom.Bytes)
	}
	for i := 0; i < len(d.groups) && s.emptyBytes < delayed+margin; i++ {
		s.emptyBytes += takeData(i, headroom.Bytes)
	}
	if slices.Equal(d.reserved, before) {
		return hostFree
	}
	if err := d.allocate(merge(data), tables); err != nil {
		d.reserved = before
		d.cannotReserve = errors.Is(err, errors.ErrUnsupported)
		if !d.cannotReserve {
			return 0
		}
	}
	_, _ = d.reservedFile.WriteAt(d.reserved, 0) // See open.
	return hostFree
}

func (d *Thin) allocate(data, tables []Extent) error {
	for _, part := range merge(append(tables, data...)) {
		if err := allocate(d.image, part); err != nil {
			return err
		}
	}
	for _, part := range data {
		if err := loadGroups(d.root, part); err != nil {
			return err
		}
	}
	return nil
}
