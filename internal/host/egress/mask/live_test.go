package mask

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestASilenceLetsOutOnlyAHarmlessStart(t *testing.T) {
	for secret, harmless := range map[string]int{"s3cret": 2, "eyJhbGciOiJIUzI1NiJ9": 4} {
		synctest.Test(t, func(t *testing.T) {
			source, host := io.Pipe()
			go func() {
				for _, letter := range []byte("<" + secret + ">") {
					_, _ = host.Write([]byte{letter})
					time.Sleep(time.Hour)
				}
				host.Close()
			}()
			got, err := io.ReadAll(New(secret).Live(source))
			want := "<" + secret[:harmless] + strings.Repeat("*", len(secret)-harmless) + ">"
			if err != nil || string(got) != want {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
}

func TestWhatFollowsAReleaseIsStillMasked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := stream{set: rapid.SliceOfN(fewLetters(1, 6), 1, 3).Draw(t, "set")}
		var in []byte
		given := 0
		for _, chunk := range rapid.SliceOf(fewLetters(0, 8)).Draw(t, "chunks") {
			in = append(in, chunk...)
			var out []byte
			if rapid.Bool().Draw(t, "release") {
				if out = s.release(chunk); given+len(out) != len(in) {
					t.Fatal("something is held back")
				}
			} else {
				out = s.next(chunk, false)
			}
			if !bytes.HasPrefix(masked(s.set, in)[given:], out) {
				t.Fatalf("%q gave %q at %d", in, out, given)
			}
			given += len(out)
		}
	})
}

func FuzzMessages(f *testing.F) {
	f.Add([]byte("a secret"), []byte("secre"))
	f.Add([]byte{}, []byte("secret"))
	f.Fuzz(func(t *testing.T, one, other []byte) {
		set := New("secret")
		var link bytes.Buffer
		synctest.Test(t, func(t *testing.T) {
			out := set.Messages(iotest.OneByteReader(io.MultiReader(&link, iotest.ErrReader(io.ErrNoProgress))))
			for _, message := range [][]byte{one, other} {
				message = message[:min(len(message), 100)]
				framed := append([]byte{0, 0, 0, 0, byte(len(message))}, message...)
				link.Write(framed)
				got := make([]byte, len(framed))
				if _, err := io.ReadFull(out, got); err != nil || !bytes.Equal(got, masked(set, framed)) {
					t.Fatalf("%q gave %q, %v", framed, got, err)
				}
			}
		})
	})
}
