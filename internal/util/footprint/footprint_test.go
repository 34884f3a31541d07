package footprint

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestLargestTakesEnoughAndNoMore(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		sizes, largest := map[int32]int64{}, int64(0)
		for group := range random.Int32N(8) {
			sizes[group+2] = random.Int64N(1 << random.IntN(8))
			largest = max(largest, sizes[group+2])
		}
		wanted := random.Int64N(200) - 10
		chosen := Largest(sizes, wanted)
		freed, smallest := int64(0), largest
		for i, group := range chosen {
			size, known := sizes[group]
			if !known || slices.Contains(chosen[:i], group) || freed >= wanted || size < largest/8 {
				t.Fatalf("seed %d: for %d of %v, %v kills %d in vain", seed, wanted, sizes, chosen, group)
			}
			freed, smallest = freed+size, min(smallest, size)
		}
		for group, size := range sizes {
			if !slices.Contains(chosen, group) && (size > smallest || freed < wanted && size >= largest/8) {
				t.Fatalf("seed %d: for %d of %v, %v spares %d", seed, wanted, sizes, chosen, group)
			}
		}
	}
}

var statuses = []struct {
	name, status string
	group        int32
	bytes        int64
	ok           bool
}{
	{"a command", "Name:\tsh\nNSpgid:\t4711\t7\nRssAnon:\t 100 kB\nRssFile:\t 5000 kB\nRssShmem:\t 20 kB\n", 7, 120 << 10, true},
	{"a name like a field", "Name:\tx\\nRssAnon: 9\nNSpgid:\t7\nRssAnon:\t1 kB", 7, 1 << 10, true},
	{"the agent", "NSpgid:\t4711\t1\nRssAnon:\t1 kB\n", 1, 1 << 10, false},
	{"a thread of the kernel", "NSpgid:\t0\n", 0, 0, false},
	{"fields that are cut or no numbers", "NSpgid:\nRssAnon:\t-1 kB\nRssShmem:\tmuch\n", 0, 0, false},
	{"a process that has ended", "", 0, 0, false},
}

func TestParseStatus(t *testing.T) {
	for _, test := range statuses {
		if group, bytes, ok := parseStatus(test.status); group != test.group || bytes != test.bytes || ok != test.ok {
			t.Errorf("%s: got %d, %d, %v", test.name, group, bytes, ok)
		}
	}
}

func FuzzNoStatusSelectsTheAgent(f *testing.F) {
	for _, test := range statuses {
		f.Add(test.status)
	}
	f.Fuzz(func(t *testing.T, status string) {
		// To kill(2), the groups 0 and 1 would mean the caller's own, and everyone.
		if group, bytes, ok := parseStatus(status); ok && group <= 1 || bytes < 0 {
			t.Errorf("got %d, %d, %v", group, bytes, ok)
		}
	})
}
