package execute

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestClipKeepsBothEndsAndCountsTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole := rapid.StringOf(rapid.RuneFrom([]rune("aé€😀"))).Draw(t, "whole")
		c := clip{limit: rapid.IntRange(8, 40).Draw(t, "limit")}
		for left := []byte(whole); len(left) > 0; {
			size := rapid.IntRange(1, len(left)).Draw(t, "size")
			c.add(left[:size])
			left = left[size:]
			if held := len(c.head) + len(c.tail); held > 2*c.limit {
				t.Fatalf("it holds %d bytes", held)
			}
		}
		text, omitted := c.text()
		head, tail, cut := strings.Cut(text, fmt.Sprintf("\n[%d bytes omitted]\n", omitted))
		kept := len(head) + len(tail)
		if cut != (len(whole) > c.limit) || !utf8.ValidString(text) || kept+int(omitted) != len(whole) ||
			!strings.HasPrefix(whole, head) || !strings.HasSuffix(whole, tail) || kept > c.limit || cut && kept < c.limit-6 {
			t.Fatalf("got %q, with %d omitted", text, omitted)
		}
	})
}
