package watch

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func FuzzParseInotifyEvents(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x04\x00\x00\x00ab\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		size := 0
		for _, n := range parseInotifyEvents(data) {
			size += unix.SizeofInotifyEvent + len(n.name)
			if size > len(data) || strings.HasSuffix(n.name, "\x00") {
				t.Fatalf("%+v is not in the data", n)
			}
		}
	})
}
