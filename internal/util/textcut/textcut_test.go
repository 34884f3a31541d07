package textcut

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"
)

func TestTrim(t *testing.T) {
	for data, want := range map[string]string{
		"": "", "abc": "abc", "a€": "a€", "a\xe2\x82": "a", "\xf0\x9f\x98": "", "a😀": "a😀",
		"a\xff": "a\xff", "\x82\x82": "\x82\x82",
	} {
		if got := string(TrimEnd([]byte(data))); got != want {
			t.Errorf("TrimEnd(%q) = %q, want %q", data, got, want)
		}
	}
	for data, want := range map[string]string{"": "", "€a": "€a", "\x82\xaca": "a", "\x80\x80\x80\x80": "\x80"} {
		if got := string(TrimStart([]byte(data))); got != want {
			t.Errorf("TrimStart(%q) = %q, want %q", data, got, want)
		}
	}
}

func TestHeadTailCutsBetweenCharacters(t *testing.T) {
	buffer := HeadTail{Limit: 8}
	_, _ = buffer.Write([]byte("€€€€€"))
	if head, tail, omitted := buffer.Parts(); string(head) != "€" || string(tail) != "€" || omitted != 9 {
		t.Errorf("got %q, %q and %d omitted", head, tail, omitted)
	}
}

func FuzzHeadTail(f *testing.F) {
	f.Add([]byte("short"), uint8(5), uint8(0))
	f.Add([]byte("a€😀é and a good deal more é😀€"), uint8(11), uint8(2))
	f.Add([]byte("\xff\x80\x80\x80\x80\xe2\x82"), uint8(0), uint8(200))
	f.Fuzz(func(t *testing.T, data []byte, limit, writeSize uint8) {
		buffer := HeadTail{Limit: int(limit)}
		for piece := range slices.Chunk(data, int(writeSize)+1) {
			_, _ = buffer.Write(piece)
			if len(buffer.head)+len(buffer.tail) > 2*buffer.Limit {
				t.Fatalf("%d and %d bytes are held for a limit of %d", len(buffer.head), len(buffer.tail), limit)
			}
		}
		head, tail, omitted := buffer.Parts()
		kept := len(head) + len(tail)
		switch {
		case !bytes.HasPrefix(data, head) || !bytes.HasSuffix(data, tail):
			t.Errorf("%q and %q are not the ends of %q", head, tail, data)
		case kept+int(omitted) != len(data) || buffer.Total() != int64(len(data)):
			t.Errorf("%d kept and %d omitted of %d", kept, omitted, len(data))
		case (omitted > 0) != (len(data) > buffer.Limit) || (omitted > 0) != buffer.Truncated():
			t.Errorf("%d omitted of %d, for a limit of %d", omitted, len(data), limit)
		case kept > buffer.Limit || omitted > 0 && kept < buffer.Limit-2*(utf8.UTFMax-1):
			t.Errorf("%d kept for a limit of %d", kept, limit)
		case omitted > 0 && utf8.Valid(data) && (!utf8.Valid(head) || !utf8.Valid(tail)):
			t.Errorf("a character is split in %q or %q", head, tail)
		}
	})
}
