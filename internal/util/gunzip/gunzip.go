// Package gunzip reads archives that may or may not have been compressed.
package gunzip

import (
	"bufio"
	"compress/gzip"
	"io"
)

// IfCompressed decompresses r if it starts as gzip does.
func IfCompressed(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}
