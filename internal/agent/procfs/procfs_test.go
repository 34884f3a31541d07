package procfs

import (
	"testing"
	"time"
)

func FuzzNameCannotForgeFields(f *testing.F) {
	f.Add("sleep")
	f.Add("x) R 1 1 1 (\n")
	f.Fuzz(func(t *testing.T, name string) {
		parseStat(name)
		got, ok := parseStat("42 (" + name + ") S 7 8 9 0 -1 0 0 0 0 0 1 2 3 4 20 0\n")
		if want := (Process{Pid: 42, Parent: 7, Group: 8, Session: 9, CPU: 100 * time.Millisecond}); !ok || got != want {
			t.Fatalf("got %+v, %v", got, ok)
		}
	})
}
