package mask

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// masked is the plain definition: a byte is overwritten if it lies in a match.
func masked(set Set, text []byte) []byte {
	out := bytes.Clone(text)
	for at := range text {
		for _, hidden := range set {
			if bytes.HasPrefix(text[at:], hidden) {
				copy(out[at:], bytes.Repeat([]byte("*"), len(hidden)))
			}
		}
	}
	return out
}

func checkChunks(t rapid.TB, set Set, chunks [][]byte) {
	s := stream{set: set}
	var in, out []byte
	for _, chunk := range chunks {
		in, out = append(in, chunk...), append(out, s.next(chunk, false)...)
		held := in[len(out):]
		continuesHeld := func(text []byte) bool { return len(held) < len(text) && bytes.HasPrefix(text, held) }
		if len(held) > 0 && !slices.ContainsFunc(set, continuesHeld) {
			t.Fatalf("%q is held back, and begins none of %q", held, set)
		}
	}
	if out = append(out, s.next(nil, true)...); !bytes.Equal(out, masked(set, in)) {
		t.Fatalf("%q in %q gave %q", set, chunks, out)
	}
}

// Few letters make matches that overlap, and near misses.
func fewLetters(least, most int) *rapid.Generator[[]byte] {
	return rapid.SliceOfN(rapid.SampledFrom([]byte("aaZ*")), least, most)
}

func TestChunksMakeNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkChunks(t, rapid.SliceOfN(fewLetters(1, 6), 1, 3).Draw(t, "set"), rapid.SliceOf(fewLetters(0, 8)).Draw(t, "chunks"))
	})
}

func FuzzStream(f *testing.F) {
	f.Add("abab", "bc", []byte("xababababc ab"), uint8(2))
	f.Add(`a/b+"c`, "é", []byte(`a%2Fb%2B%22c a\/b+\"c \u00e9`), uint8(0))
	f.Fuzz(func(t *testing.T, one, other string, text []byte, size uint8) {
		checkChunks(t, New(one, other), slices.Collect(slices.Chunk(text, int(size)+1)))
	})
}

func TestABrokenStreamDropsTheStartOfAMatch(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("a secre"), iotest.ErrReader(io.ErrUnexpectedEOF))
	got, err := io.ReadAll(New("secret").Reader(broken))
	if string(got) != "a " || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestEscapings(t *testing.T) {
	const value = `a/b+c= <"é😀\`
	inGo, _ := json.Marshal(value)
	for _, form := range []string{
		value, string(inGo[1 : len(inGo)-1]), url.QueryEscape(value), url.PathEscape(value),
		`a/b+c= <\"é😀\\`, `a/b+c= <\"\u00e9\ud83d\ude00\\`, `a\/b+c= <\"\u00e9\ud83d\ude00\\`,
		`a/b%2Bc%3D%20%3C%22%C3%A9%F0%9F%98%80%5C`, `a/b+c= &lt;&quot;é😀\`,
	} {
		if got := New(value).Apply("(" + form + ")"); got != "("+strings.Repeat("*", len(form))+")" {
			t.Errorf("%s gave %s", form, got)
		}
	}
}

const (
	textFrame = 0x01
	pingFrame = finalBit | 0x09
)

func frame(first byte, payload []byte) []byte {
	return append(frameHeader(first, uint64(len(payload))), payload...)
}

// readMessage joins the fragments of a text message, and passes over pings.
func readMessage(t rapid.TB, link io.Reader) (message []byte) {
	for opcode := byte(textFrame); ; {
		var header [2]byte
		_, headerErr := io.ReadFull(link, header[:])
		payload := make([]byte, header[1])
		if _, err := io.ReadFull(link, payload); err != nil || headerErr != nil {
			t.Fatal(headerErr, err)
		}
		if header[0] == pingFrame {
			continue
		}
		if header[0]&^finalBit != opcode {
			t.Fatalf("a frame starts with %x", header)
		}
		message, opcode = append(message, payload...), 0
		if header[0]&finalBit != 0 {
			return message
		}
	}
}

func TestFragmentsMakeNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := Set(rapid.SliceOfN(fewLetters(1, 6), 1, 3).Draw(t, "set"))
		var link bytes.Buffer
		var source io.Reader = &link
		if rapid.Bool().Draw(t, "slow") {
			source = iotest.OneByteReader(source)
		}
		// Each message must come out before the next is sent.
		out := set.WebSocket(source)
		for _, fragments := range rapid.SliceOf(rapid.SliceOfN(fewLetters(0, 8), 1, 4)).Draw(t, "messages") {
			first := byte(textFrame)
			for i, fragment := range fragments {
				if rapid.Bool().Draw(t, "ping") {
					link.Write(frame(pingFrame, fragment))
				}
				if i == len(fragments)-1 {
					first |= finalBit
				}
				link.Write(frame(first, fragment))
				first = 0
			}
			if got := readMessage(t, out); !bytes.Equal(got, masked(set, slices.Concat(fragments...))) {
				t.Fatalf("got %q", got)
			}
		}
	})
}

func TestWholeMessagesKeepTheirFrames(t *testing.T) {
	set := New("secret")
	for header, length := range map[string]int{
		"\x89\x7d": 125, "\x82\x7e\x00\x7e": 126, "\x82\x7f\x00\x00\x00\x00\x00\x01\x00\x00": 1 << 16,
	} {
		link := []byte(header + strings.Repeat("secret ", length)[:length])
		if got, err := io.ReadAll(set.WebSocket(bytes.NewReader(link))); err != nil || !bytes.Equal(got, masked(set, link)) {
			t.Errorf("%d bytes gave %.20q, %v", length, got, err)
		}
	}
	for _, unreadable := range []string{"\xc1\x01a", "\x81\x81maska"} {
		if got, err := io.ReadAll(set.WebSocket(strings.NewReader(unreadable))); len(got) > 0 || !errors.Is(err, errFrame) {
			t.Errorf("%q gave %q, %v", unreadable, got, err)
		}
	}
}

func FuzzWebSocket(f *testing.F) {
	f.Add([]byte("\x01\x03sec\x89\x06secret\x80\x04ret!"))
	f.Add([]byte("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, link []byte) {
		set := New("secret")
		once, err := io.ReadAll(set.WebSocket(bytes.NewReader(link)))
		if _, again := io.ReadAll(set.WebSocket(bytes.NewReader(once))); err == nil && errors.Is(again, errFrame) {
			t.Fatalf("%q gave the malformed %q", link, once)
		}
	})
}

func BenchmarkReader(b *testing.B) {
	body := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	set := New("sk-ant-api03-" + strings.Repeat("x7Kq", 24))
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		if _, err := io.Copy(io.Discard, set.Reader(bytes.NewReader(body))); err != nil {
			b.Fatal(err)
		}
	}
}
