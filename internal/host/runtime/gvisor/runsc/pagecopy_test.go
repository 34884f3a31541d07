package runsc

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"
	pgallocpb "gvisor.dev/gvisor/pkg/sentry/pgalloc/pgalloc_metadata_go_proto"
	"gvisor.dev/gvisor/pkg/sentry/usage"
)

const mb = 1 << 20

func saved(kind usage.MemoryKind, start, end uint64) *pgallocpb.MemAcctRangeProto {
	return &pgallocpb.MemAcctRangeProto{Start: start, End: end, Kind: uint32(kind), KnownCommitted: true}
}

func metadataOf(ranges ...*pgallocpb.MemAcctRangeProto) []byte {
	encoded, _ := proto.Marshal(&pgallocpb.MemoryFileMetadataProto{MemAcct: ranges})
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(encoded))), encoded...)
}

func fileWith(t *testing.T, parts ...[]byte) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err == nil {
		_, err = file.Write(bytes.Join(parts, nil))
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestKernelsGetOneCopyOfTheLongAnonymousRuns(t *testing.T) {
	zeros := saved(usage.Anonymous, 21*mb, 22*mb)
	zeros.KnownCommitted = false
	metadata := fileWith(t, metadataOf(
		saved(usage.Tmpfs, 0, mb), saved(usage.Anonymous, mb, 21*mb), zeros, saved(usage.Anonymous, 22*mb, 22*mb+4096),
		saved(usage.Anonymous, 30*mb, 40*mb), saved(usage.Anonymous, 40*mb, 50*mb)), []byte("the overlay's metadata"))
	first, second := bytes.Repeat([]byte("a"), 20*mb), bytes.Repeat([]byte("b"), 20*mb)
	pages := fileWith(t, make([]byte, mb), first, make([]byte, 4096), second, []byte("the overlay's pages"))

	if shared, _, err := openPageCopy(metadata, pages, 41*mb, 100*mb); shared != nil || err != nil {
		t.Errorf("with too little to share, got %v and %v", shared, err)
	}
	shared, release, err := openPageCopy(metadata, pages, 40*mb, 100*mb)
	again, releaseAgain, againErr := openPageCopy(metadata, pages, 40*mb, 100*mb)
	if err := errors.Join(err, againErr); err != nil || shared == nil || again != shared {
		t.Fatalf("got %v and %v: %v", shared, again, err)
	}
	release()
	release()
	_, err = pages.WriteAt([]byte("damage"), 2*mb)
	got, readErr := io.ReadAll(shared)
	if err := errors.Join(err, readErr); err != nil || !bytes.Equal(got, append(first, second...)) {
		t.Errorf("the copy has %d bytes, which differ: %v", len(got), err)
	}
	releaseAgain()
	if len(pageCopies.byVersion) > 0 {
		t.Error("the copy is still kept")
	}
}

func TestFalseMetadataGivesNoCopy(t *testing.T) {
	for name, metadata := range map[string][]byte{
		"cut short":        metadataOf(saved(usage.Anonymous, 0, 40*mb))[:10],
		"backwards":        metadataOf(saved(usage.Anonymous, 40*mb, 0)),
		"overlapping":      metadataOf(saved(usage.Anonymous, 0, 20*mb), saved(usage.Anonymous, 0, 20*mb)),
		"beyond the file":  metadataOf(saved(usage.Anonymous, 0, 50*mb)),
		"beyond any file":  metadataOf(saved(usage.Tmpfs, 0, 1<<63), saved(usage.Anonymous, 1<<63, 1<<63+40*mb)),
		"beyond the limit": metadataOf(saved(usage.Anonymous, 0, 1<<40)),
	} {
		pages := fileWith(t)
		if err := pages.Truncate(40 * mb); err != nil {
			t.Fatal(err)
		}
		shared, release, err := openPageCopy(fileWith(t, metadata), pages, mb, 100*mb)
		if shared != nil || err == nil {
			t.Errorf("%s: got %v and %v", name, shared, err)
		}
		if release != nil {
			release()
		}
	}
}

func FuzzAnonymousRuns(f *testing.F) {
	f.Add(metadataOf(saved(usage.Tmpfs, 0, mb), saved(usage.Anonymous, mb, 2*mb), saved(usage.Anonymous, 3*mb, 4*mb)))
	f.Fuzz(func(t *testing.T, metadata []byte) {
		runs, _ := anonymousRuns(metadata)
		var previous span
		for _, run := range runs {
			if run.Start < previous.End || run.End < run.Start || run.offset < previous.offset+previous.Length() {
				t.Fatalf("%v follows %v", run, previous)
			}
			previous = run
		}
	})
}
