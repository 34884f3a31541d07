package spool

import (
	"errors"
	"io"
	"os"
)

// File is where a spool keeps what does not fit in memory.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// UnlinkedFile creates a file in dir and unlinks it, because gVisor has no O_TMPFILE.
func UnlinkedFile(dir string) (File, error) {
	file, err := os.CreateTemp(dir, ".cubby-spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// disk stores pages in fixed-size slots of one file, which exists only while it holds a page.
type disk struct {
	open     func() (File, error)
	slotSize int

	file  File
	slots int
	free  []int
}

func (d *disk) used() int { return d.slots - len(d.free) }

// store moves a page from memory to disk. On failure the page is unchanged.
func (d *disk) store(p *page) error {
	if d.file == nil {
		file, err := d.open()
		if err != nil {
			return err
		}
		d.file = file
	}
	slot := d.slots
	if len(d.free) > 0 {
		slot = d.free[len(d.free)-1]
	}
	if _, err := d.file.WriteAt(p.records, int64(slot*d.slotSize)); err != nil {
		d.closeIfEmpty()
		return err
	}
	if slot == d.slots {
		d.slots++
	} else {
		d.free = d.free[:len(d.free)-1]
	}
	p.slot, p.size, p.records = slot, len(p.records), nil
	return nil
}

func (d *disk) load(p *page) ([]byte, error) {
	records := make([]byte, p.size)
	_, err := d.file.ReadAt(records, int64(p.slot*d.slotSize))
	return records, err
}

func (d *disk) remove(p *page) {
	d.free = append(d.free, p.slot)
	d.closeIfEmpty()
}

func (d *disk) closeIfEmpty() {
	if d.used() == 0 {
		_ = d.file.Close()
		d.file, d.slots, d.free = nil, 0, nil
	}
}
