package execute

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"cubby/internal/util/textcut"
)

func TestStreamTextKeepsBothEndsAndCountsTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		whole := rapid.StringOf(rapid.RuneFrom([]rune("aé€😀"))).Draw(t, "whole")
		c := textcut.HeadTail{Limit: rapid.IntRange(8, 40).Draw(t, "limit")}
		for left := []byte(whole); len(left) > 0; {
			size := rapid.IntRange(1, len(left)).Draw(t, "size")
			_, _ = c.Write(left[:size])
			left = left[size:]
		}
		text, omitted := streamText(&c)
		head, tail, cut := strings.Cut(text, fmt.Sprintf("\n[%d bytes omitted]\n", omitted))
		kept := len(head) + len(tail)
		if cut != (len(whole) > c.Limit) || !utf8.ValidString(text) || kept+int(omitted) != len(whole) ||
			!strings.HasPrefix(whole, head) || !strings.HasSuffix(whole, tail) || kept > c.Limit || cut && kept < c.Limit-6 {
			t.Fatalf("got %q, with %d omitted", text, omitted)
		}
	})
}
