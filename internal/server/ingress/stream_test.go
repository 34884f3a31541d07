package ingress

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func message(flags byte, data string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(data))), data...)
}

var errCut = errors.New("cut")

func readCut(sent io.Reader, cause error) ([]byte, error) {
	body := io.NopCloser(io.MultiReader(sent, iotest.ErrReader(errCut)))
	return io.ReadAll(&explainedStream{ReadCloser: body, cause: func() error { return cause }})
}

func TestAStreamIsExplainedOnlyBetweenMessages(t *testing.T) {
	first, empty, last := message(0, "output"), message(0, ""), message(endStreamFlag, "{}")
	whole := slices.Concat(first, empty, last)
	explanation := message(endStreamFlag, `{"error":{"code":"aborted","message":"saved to disk"}}`)
	for length := range len(whole) + 1 {
		sent := whole[:length]
		want, wantErr := sent, errCut
		if slices.Contains([]int{0, len(first), len(first) + len(empty)}, length) {
			want, wantErr = slices.Concat(sent, explanation), nil
		}
		for _, source := range []io.Reader{bytes.NewReader(sent), iotest.OneByteReader(bytes.NewReader(sent))} {
			if got, err := readCut(source, errors.New("saved to disk")); !bytes.Equal(got, want) || !errors.Is(err, wantErr) {
				t.Errorf("a cut at %d returned %q, %v", length, got, err)
			}
		}
		if got, err := readCut(bytes.NewReader(sent), nil); !bytes.Equal(got, sent) || !errors.Is(err, errCut) {
			t.Errorf("with no cause, a cut at %d returned %q, %v", length, got, err)
		}
	}
}

func FuzzAStreamPassesUnchanged(f *testing.F) {
	f.Add(string(message(0, "output")))
	f.Add("\x00\xff\xff\xff\xffx")
	f.Fuzz(func(t *testing.T, sent string) {
		got, err := readCut(strings.NewReader(sent), errors.New("why"))
		added, snapshots := strings.CutPrefix(string(got), sent)
		if !snapshots || (added == "") != (err != nil) {
			t.Fatalf("%q returned %q, %v", sent, got, err)
		}
	})
}
