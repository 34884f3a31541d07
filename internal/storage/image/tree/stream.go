package tree

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
)

const (
	// maxFiller bounds the bytes that belong to no member: headers beyond headerAllowance, and what follows the end.
	maxFiller       = 16 << 20
	headerAllowance = 16 << 10
)

var errFiller = fmt.Errorf("%w: more than %d MiB of the archive belong to no file", ErrLimit, maxFiller>>20)

// stream is an archive that was perhaps compressed, and so may be almost
// endless. It is read only as far as its members account for.
type stream struct {
	*tar.Reader
	source *allowance
}

func newStream(ctx context.Context, r io.Reader) stream {
	source := &allowance{ctx, r, maxFiller}
	return stream{tar.NewReader(source), source}
}

// Next reads to the end after the last member, since a checksum or a digest is verified only at the last byte.
func (s stream) Next() (*tar.Header, error) {
	header, err := s.Reader.Next()
	if header != nil {
		s.source.left = min(s.source.left+headerAllowance, maxFiller) + header.Size
	} else if errors.Is(err, io.EOF) {
		s.source.left = maxFiller
		if _, err := io.Copy(io.Discard, s.source); err != nil {
			return nil, err
		}
	}
	return header, err
}

type allowance struct {
	ctx  context.Context
	from io.Reader
	left int64
}

func (a *allowance) Read(buffer []byte) (int, error) {
	if a.left < 0 {
		return 0, errFiller
	}
	if err := a.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := a.from.Read(buffer)
	a.left -= int64(n)
	return n, err
}

// Skim reads an archive within the limits of a tree, and keeps nothing of
// it. It calls expect with each member's size before reading the member.
func Skim(ctx context.Context, r io.Reader, expect func(bytes int64) error) error {
	return New(Dir(0)).eachMember(ctx, newStream(ctx, r), func(header *tar.Header) error { return expect(header.Size) })
}
