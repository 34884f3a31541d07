package runsc

import (
	"archive/tar"
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sort"

	"google.golang.org/protobuf/proto"
	pgallocpb "gvisor.dev/gvisor/pkg/sentry/pgalloc/pgalloc_metadata_go_proto"
	"gvisor.dev/gvisor/pkg/sentry/state/checkpointfiles"
)

// writeLayer turns a file system checkpoint into an ordinary tar. The checkpoint
// is a tar too, but a file's body there is its size and a list of extents of
// the overlay's backing store, whose non-zero pages lie in a file beside it.
func writeLayer(output io.Writer, dir string, maxBytes int64) error {
	store, err := openBackingStore(dir)
	if err != nil {
		return err
	}
	defer store.pages.Close()
	index, err := os.Open(filepath.Join(dir, checkpointfiles.FSCheckpointMultiTarFileName))
	if err != nil {
		return err
	}
	defer index.Close()
	buffered := bufio.NewWriterSize(output, 1<<20)
	entries, layer := tar.NewReader(bufio.NewReader(index)), tar.NewWriter(buffered)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return errors.Join(layer.Close(), buffered.Flush())
		}
		if err == nil && header.Typeflag == tar.TypeReg {
			err = binary.Read(entries, binary.LittleEndian, &header.Size)
		}
		if err != nil {
			return err
		}
		maxBytes -= max(header.Size, 0)
		if maxBytes < 0 {
			return fmt.Errorf("sparse files such as %q are far larger than the sandbox's disk: remove them first",
				header.Name[1:])
		}
		header.Format = tar.FormatPAX
		if err := layer.WriteHeader(header); err != nil {
			return err
		}
		if err := store.copyFile(layer, entries, header.Size); err != nil {
			return err
		}
	}
}

// extent maps the bytes from Start to End of one file to Offset in another.
type extent struct{ Start, End, Offset int64 }

type backingStore struct {
	pages  *os.File
	saved  []extent
	buffer []byte
}

func openBackingStore(dir string) (*backingStore, error) {
	encoded, err := os.ReadFile(filepath.Join(dir, checkpointfiles.PagesMetadataFileName))
	if err != nil {
		return nil, err
	}
	const lengthPrefix = 8
	var metadata pgallocpb.MemoryFileMetadataProto
	if err := proto.Unmarshal(encoded[min(lengthPrefix, len(encoded)):], &metadata); err != nil {
		return nil, fmt.Errorf("reading the file system checkpoint: %w", err)
	}
	store := &backingStore{buffer: make([]byte, 1<<20)}
	var offset int64
	for _, pages := range metadata.GetMemAcct() {
		if pages.GetKnownCommitted() {
			store.saved = append(store.saved, extent{int64(pages.GetStart()), int64(pages.GetEnd()), offset})
			offset += int64(pages.GetEnd() - pages.GetStart())
		}
	}
	store.pages, err = os.Open(filepath.Join(dir, checkpointfiles.PagesFileName))
	return store, err
}

// copyFile writes size bytes of the file whose extents are listed in body.
func (s *backingStore) copyFile(output io.Writer, body io.Reader, size int64) error {
	var written int64
	for written < size {
		// What no extent covers is a hole.
		next := extent{Start: size, End: size}
		if err := binary.Read(body, binary.LittleEndian, &next); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		start, end := min(next.Start, size), min(next.End, size)
		if start < written || end < start {
			return errors.New("the file system checkpoint has extents out of order")
		}
		err := errors.Join(s.zeros(output, start-written), s.copyRange(output, next.Offset, next.Offset+end-start))
		if err != nil {
			return err
		}
		written = end
	}
	return nil
}

// copyRange writes part of the backing store. Pages that were not saved are zero.
func (s *backingStore) copyRange(output io.Writer, start, end int64) error {
	first := sort.Search(len(s.saved), func(i int) bool { return s.saved[i].End > start })
	for _, saved := range s.saved[first:] {
		if saved.Start >= end {
			break
		}
		from, to := max(saved.Start, start), min(saved.End, end)
		if err := s.zeros(output, from-start); err != nil {
			return err
		}
		pages := io.NewSectionReader(s.pages, saved.Offset+from-saved.Start, to-from)
		if _, err := io.CopyBuffer(output, pages, s.buffer); err != nil {
			return err
		}
		start = to
	}
	return s.zeros(output, end-start)
}

func (s *backingStore) zeros(output io.Writer, count int64) error {
	for count > 0 {
		chunk := s.buffer[:min(count, int64(len(s.buffer)))]
		clear(chunk)
		if _, err := output.Write(chunk); err != nil {
			return err
		}
		count -= int64(len(chunk))
	}
	return nil
}
