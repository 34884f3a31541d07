package spool

import (
	"bytes"
	"testing"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// faultyFile is a real file on a disk that a test can make full.
type faultyFile struct {
	File
	disk *faultyDisk
}

type faultyDisk struct {
	full       bool
	open, size int
}

func (f faultyFile) WriteAt(data []byte, offset int64) (int, error) {
	if f.disk.full {
		n, _ := f.File.WriteAt(data[:len(data)/2], offset)
		return n, unix.ENOSPC
	}
	f.disk.size = max(f.disk.size, int(offset)+len(data))
	return f.File.WriteAt(data, offset)
}

func (f faultyFile) Close() error {
	f.disk.open--
	return f.File.Close()
}

func TestSpoolMatchesAPlainLog(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		disk := &faultyDisk{}
		options := Options{
			PageSize:    rapid.IntRange(headerSize+1, 40).Draw(t, "page size"),
			MaxPages:    rapid.IntRange(1, 10).Draw(t, "pages"),
			MemoryPages: rapid.IntRange(workingPages, 4).Draw(t, "pages in memory"),
			DropOldest:  rapid.Bool().Draw(t, "drop"),
			OpenFile: func() (File, error) {
				disk.open++
				file, err := UnlinkedFile(dir)
				return faultyFile{file, disk}, err
			},
		}
		s := New(options)
		var data, streams []byte
		var freed uint64
		anyOffset := func(t *rapid.T) uint64 { return rapid.Uint64Range(0, uint64(len(data))).Draw(t, "offset") }

		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				stream, more := rapid.ByteMax(1).Draw(t, "stream"), rapid.SliceOfN(rapid.Byte(), 1, 100).Draw(t, "data")
				n, _ := s.tryWrite(stream, more)
				if n < len(more) && options.DropOldest || n == 0 && freed == uint64(len(data)) {
					t.Fatalf("the spool took only %d of %d bytes", n, len(more))
				}
				data, streams = append(data, more[:n]...), append(streams, bytes.Repeat([]byte{stream}, n)...)
			},
			"free": func(t *rapid.T) {
				offset := anyOffset(t)
				freed = max(freed, offset)
				if err := s.Free(offset); err != nil {
					t.Fatal(err)
				}
			},
			"fill or clear the disk": func(*rapid.T) { disk.full = !disk.full },
			"read": func(t *rapid.T) {
				for offset := anyOffset(t); ; {
					batch, err := s.Read(offset)
					if err != nil {
						t.Fatal(err)
					}
					offset += batch.Lost
					for _, chunk := range batch.Chunks {
						end := offset + uint64(len(chunk.Data))
						if chunk.Offset != offset || !bytes.Equal(chunk.Data, data[offset:end]) ||
							bytes.Count(streams[offset:end], []byte{chunk.Stream}) != len(chunk.Data) {
							t.Fatalf("%+v is not the log at %d", chunk, offset)
						}
						offset = end
					}
					if batch.Next != offset || (batch.Changed != nil) != (offset == uint64(len(data))) {
						t.Fatalf("%+v misplaces %d in a log of %d", batch, offset, len(data))
					}
					if batch.Changed != nil {
						return
					}
				}
			},
			"": func(t *rapid.T) {
				first, next := s.Range()
				if next != uint64(len(data)) || first < freed || first > freed && !options.DropOldest {
					t.Fatalf("the spool holds %d to %d, after %d were written and %d freed", first, next, len(data), freed)
				}
				if disk.size > options.MaxPages*options.PageSize || len(s.pages)-s.disk.used() > options.MemoryPages {
					t.Fatal("the spool is over its bounds")
				}
			},
		})
		if _, err := s.Read(uint64(len(data)) + 1); connect.CodeOf(err) != connect.CodeOutOfRange {
			t.Fatalf("a read beyond the end gave %v", err)
		}
		if err := s.Free(uint64(len(data))); err != nil || disk.open != 0 {
			t.Fatalf("an empty spool has %d files open: %v", disk.open, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x02hi\x00\xff\xff\xff\xffrest"), uint16(1))
	f.Fuzz(func(t *testing.T, records []byte, from uint16) {
		next := uint64(from)
		for _, chunk := range decode(records, 0, next) {
			if chunk.Offset != next || len(chunk.Data) == 0 {
				t.Fatalf("%+v does not go on from %d", chunk, next)
			}
			next += uint64(len(chunk.Data))
		}
	})
}
