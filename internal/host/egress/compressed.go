package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"cubby/internal/host/egress/mask"
)

// lookahead is how much of a compressed file is searched before its headers are passed on.
const lookahead = 256 << 10

var (
	archivePath = regexp.MustCompile(`(?i)\.(gz|tgz|svgz)$`)
	archiveType = regexp.MustCompile(`(?i)^application/(x-)?(gzip|g?tar|tgz|compressed)`)
	// encodedHeader matches the headers that are true only of a body as it was sent.
	encodedHeader = regexp.MustCompile(`(?i)^(content-(encoding|length|md5)|((content|repr)-)?digest|accept-ranges|x-goog-hash|x-(amz-)?checksum-.*)$`)
)

// searchable deals with compression that a host has applied unasked. A file stays as it is, since clients
// check its hash, unless it is seen in time to hold a credential. That one, and a stream, are decoded.
func searchable(answer *http.Response, path string, hidden mask.Set) (io.Reader, error) {
	var open mask.Decoder
	var body io.Reader = answer.Body
	switch strings.ToLower(strings.Join(answer.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		open = func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case "deflate":
		open = func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	default:
		return nil, unsearchable("its Content-Encoding is neither gzip nor deflate")
	}
	isArchive := archiveType.MatchString(answer.Header.Get("Content-Type"))
	if answer.StatusCode == http.StatusPartialContent {
		// Without the label, an archive would not be searched either. The path is no proof, as the sandbox chooses it.
		if isArchive {
			return body, nil
		}
		return nil, unsearchable("it is a range of a compressed body")
	}
	if answer.ContentLength > 0 || isArchive || archivePath.MatchString(path) {
		var sent, cleared bytes.Buffer
		source := &struct{ io.Reader }{io.TeeReader(body, &sent)}
		unchanged := hidden.Compressed(source, open)
		if _, err := io.CopyN(&cleared, unchanged, lookahead); err == nil || errors.Is(err, io.EOF) {
			source.Reader = body // No more needs to be kept.
			return io.MultiReader(&cleared, unchanged), nil
		}
		body = io.MultiReader(&sent, body)
	}
	for name := range answer.Header {
		if encodedHeader.MatchString(name) {
			delete(answer.Header, name)
		}
	}
	answer.ContentLength = -1
	// It decodes only as fast as the sandbox reads, so a body that expands hugely takes no more memory.
	return lazyReader(sync.OnceValues(func() (io.Reader, error) { return open(body) })), nil
}

// lazyReader opens at the first read, so that headers do not wait for the body's first bytes.
type lazyReader func() (io.Reader, error)

func (open lazyReader) Read(into []byte) (int, error) {
	reader, err := open()
	if err != nil {
		return 0, err
	}
	return reader.Read(into)
}
