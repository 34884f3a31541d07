package checksum

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func summed(t *testing.T, content []byte) (*os.File, File) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	must(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.Write(content)
	must(t, err)
	sums, err := Sum(t.Context(), file)
	must(t, err)
	sums.Name = "file"
	return file, sums
}

func TestEveryChangeIsFound(t *testing.T) {
	for _, size := range []int{0, 1, BlockBytes, BlockBytes + 1, 2*windowBytes + 100} {
		content := noise(size)
		file, sums := summed(t, content)
		for _, at := range []int{0, BlockBytes - 1, BlockBytes, windowBytes - 1, windowBytes, size - 1} {
			if at < 0 || at >= size {
				continue
			}
			_, err := file.WriteAt([]byte{content[at] ^ 1}, int64(at))
			if err = errors.Join(err, sums.Check(t.Context(), file)); !errors.Is(err, ErrMismatch) {
				t.Errorf("byte %d of %d: %v", at, size, err)
			}
			_, err = file.WriteAt(content[at:at+1], int64(at))
			must(t, err)
		}
		must(t, sums.Check(t.Context(), file), file.Truncate(int64(size+1)))
		if err := sums.Check(t.Context(), file); !errors.Is(err, ErrMismatch) {
			t.Errorf("a byte after %d: %v", size, err)
		}
	}
}

func TestSumsFollowTheirBlocksToAnotherFile(t *testing.T) {
	content, fresh := noise(5*BlockBytes), bytes.Repeat([]byte("n"), BlockBytes)
	_, parent := summed(t, content)
	_, written := summed(t, fresh)
	child, _ := summed(t, append(fresh, content[3*BlockBytes:]...))
	carried := File{Size: 3 * BlockBytes, Blocks: append(written.Blocks, parent.Blocks[3*sumBytes:]...)}
	must(t, carried.Check(t.Context(), child))
}

func TestAFileThatIsCutWhileItIsReadGivesAnError(t *testing.T) {
	file, sums := summed(t, noise(1<<20))
	err := eachBlock(t.Context(), file, sums.Size, func(int64, uint64) error { return file.Truncate(0) })
	if !errors.Is(err, syscall.EIO) {
		t.Fatal(err)
	}
}

func TestADamagedListIsRefused(t *testing.T) {
	_, sums := summed(t, noise(3*BlockBytes))
	encoded := Encode([]File{sums, {Name: "empty"}})
	for at := range encoded {
		changed := bytes.Clone(encoded)
		changed[at] ^= 1
		for _, damaged := range [][]byte{changed, encoded[:at]} {
			if _, err := Decode(damaged); err == nil {
				t.Errorf("damage at byte %d went unseen", at)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range [][]File{nil, {{Name: "a", Size: 1, Blocks: make([]byte, sumBytes)}}, {{Name: "../a"}},
		{{Name: "a", Size: -1}}, {{Name: "a", Size: 1 << 61}}} {
		encoded := Encode(seed)
		f.Add(encoded[:len(encoded)-sumBytes])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		encoded := binary.LittleEndian.AppendUint64(bytes.Clone(body), xxh3.Hash(body))
		files, err := Decode(encoded)
		if err == nil && !bytes.Equal(Encode(files), encoded) {
			t.Fatalf("%q was read as %v", encoded, files)
		}
		for _, file := range files {
			if !filepath.IsLocal(file.Name) || int64(len(file.Blocks)) != blockCount(file.Size)*sumBytes {
				t.Fatalf("%q was read as %v", encoded, file)
			}
		}
	})
}

func TestAnEvictedFileIsNotCached(t *testing.T) {
	// Unlike /tmp, this is on a disk everywhere.
	file, err := os.CreateTemp("/var/tmp", "")
	must(t, err, os.Remove(file.Name()))
	defer file.Close()
	_, err = file.Write(noise(1 << 20))
	before := IsCached(file, 1<<20)
	must(t, err, file.Sync())
	Evict(file)
	if !before || IsCached(file, 1<<20) {
		t.Errorf("cached before: %v, and after: %v", before, IsCached(file, 1<<20))
	}
}

func TestAPassingReadErrorIsNotRemembered(t *testing.T) {
	content := noise(32 << 20)
	file, _ := summed(t, content)
	var digests Digests
	if err := digests.judge(file.Name(), func(*os.File) error { return syscall.EIO }); !errors.Is(err, syscall.EIO) {
		t.Fatal(err)
	}
	must(t, digests.Check(t.Context(), file.Name(), fmt.Sprintf("%x", sha256.Sum256(content))))
}

func TestARecheckRenewsTheVerdictOnAWholeFile(t *testing.T) {
	for _, size := range []int{0, 100, 512, 256 << 10, 1<<20 + 1} {
		content := noise(size)
		file, _ := summed(t, content)
		var digests Digests
		digests.Assume(file.Name(), Version{}, time.Time{})
		must(t, digests.RecheckIfExpired(t.Context(), file.Name(), fmt.Sprintf("%x", sha256.Sum256(content))))
		if last, _ := digests.verdicts.Load(file.Name()); last.(verdict).at.IsZero() {
			t.Errorf("the verdict on %d bytes is still expired", size)
		}
	}
}

func TestAFileOfAFewMegabytesIsNotReadAgainAfterItWasVouchedFor(t *testing.T) {
	var digests Digests
	path := filepath.Join(t.TempDir(), "layer")
	// Now and then the clock ticks by chance.
	for range 10 {
		if err := errors.Join(os.WriteFile(path, make([]byte, 2<<20), 0o600), digests.Vouch(path)); err != nil {
			t.Fatal(err)
		}
		if err := digests.Check(t.Context(), path, "a digest that a read would not match"); err != nil {
			t.Fatal(err)
		}
	}
}
