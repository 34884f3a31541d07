package blockdev

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestSparseFilesSurviveAndStaySparse(t *testing.T) {
	for seed := range 40 {
		source := rand.NewChaCha8([32]byte{byte(seed)})
		random, dir := rand.New(source), t.TempDir()
		want := make([]byte, 1+random.IntN(4<<20))
		file, err := os.Create(dir + "/disk")
		check(t, err, file.Truncate(int64(len(want))))
		writes := seed % 8
		for range writes {
			// Data at either end leaves no hole there.
			offset := []int{0, len(want) - 1, random.IntN(len(want))}[min(2, random.IntN(6))]
			part := want[offset:min(len(want), offset+1+random.IntN(20_000))]
			_, _ = source.Read(part)
			_, err := file.WriteAt(part, int64(offset))
			check(t, err)
		}
		var packed bytes.Buffer
		check(t, Pack(&packed, file), file.Close())
		packedBytes := int64(packed.Len())
		check(t, Unpack(dir+"/copy", int64(len(want)), &packed))

		var stat unix.Stat_t
		got, err := os.ReadFile(dir + "/copy")
		check(t, err, unix.Stat(dir+"/copy", &stat))
		if most := int64(writes) * 160 << 10; !bytes.Equal(got, want) || packedBytes > most || stat.Blocks*512 > most {
			t.Fatalf("seed %d: equal is %v; %d writes took %d bytes packed, and %d blocks",
				seed, bytes.Equal(got, want), writes, packedBytes, stat.Blocks)
		}
	}
}

func TestReservedSpaceIsNotPacked(t *testing.T) {
	const data = 1 << 20
	file, err := os.Create(t.TempDir() + "/disk")
	check(t, err, file.Truncate(64*data))
	defer file.Close()
	_, err = file.Write(bytes.Repeat([]byte{1}, data))
	check(t, err, Reserve(file.Name()), file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	var packed bytes.Buffer
	check(t, Pack(&packed, file))
	if packed.Len() < data || packed.Len() > 4*data {
		t.Errorf("%d bytes of data took %d packed", data, packed.Len())
	}
}

func part(offset, length int64, data string) []byte {
	header, _ := binary.Append(nil, binary.LittleEndian, Extent{offset, length})
	return append(header, data...)
}

const smallDisk = 100

var damaged = map[string][]byte{
	"before the start":  part(-1, 1, "x"),
	"across the end":    part(smallDisk-1, 2, "xx"),
	"negative length":   part(0, -1, ""),
	"overflowing":       part(math.MaxInt64, math.MaxInt64, "x"),
	"cut in the header": part(0, 1, "x")[:9],
	"cut at the data":   part(0, 2, ""),
	"cut in the data":   part(0, 2, "x"),
}

func TestUnpackRefusesDamage(t *testing.T) {
	for name, packed := range damaged {
		if Unpack(filepath.Join(t.TempDir(), "disk"), smallDisk, bytes.NewReader(packed)) == nil {
			t.Errorf("a part that is %s was taken", name)
		}
	}
}

func FuzzUnpackKeepsToTheSize(f *testing.F) {
	f.Add(append(part(0, 1, "x"), part(smallDisk-2, 2, "yz")...))
	for _, packed := range damaged {
		f.Add(packed)
	}
	f.Fuzz(func(t *testing.T, packed []byte) {
		path := filepath.Join(t.TempDir(), "disk")
		outcome := Unpack(path, smallDisk, bytes.NewReader(packed))
		info, err := os.Stat(path)
		check(t, err)
		if info.Size() != smallDisk {
			t.Fatalf("the disk has %d bytes, after %v", info.Size(), outcome)
		}
	})
}
