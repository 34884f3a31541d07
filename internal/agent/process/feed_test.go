package process

import (
	"bytes"
	"slices"
	"testing"
	"unicode/utf8"

	"cubby/internal/agent/spawn"
	"cubby/internal/proto/processpb"
)

func FuzzFeedKeepsBytesAndCharacters(f *testing.F) {
	f.Add([]byte("a€😀é"), uint8(0))
	f.Add([]byte("\xff\xf0\x9f\x00\xe2\x82"), uint8(1))
	f.Fuzz(func(t *testing.T, output []byte, step uint8) {
		feed := newFeed()
		reader := feed.subscribe()
		var got []byte
		collect := func() {
			chunks, _, _ := feed.take(reader)
			for _, chunk := range chunks {
				if utf8.Valid(output) && !utf8.Valid(chunk.data) {
					t.Fatalf("%q splits a character", chunk.data)
				}
				got = append(got, chunk.data...)
			}
		}
		for piece := range slices.Chunk(output, int(step)+1) {
			feed.publish(spawn.Stdout, piece)
			collect()
		}
		feed.finish(&processpb.ProcessEvent_EndEvent{})
		collect()
		if !bytes.Equal(got, output) {
			t.Fatalf("got %q", got)
		}
	})
}
