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
	encodedHeader = regexp.MustCompile(`(?i)^(content-(encoding|length|md5)|((content|repr)-)?digest|accept-ranges|` +
		`x-goog-hash|x-(amz-)?checksum-.*)$`)
)

// searchable handles a body that the host compressed although asked not to. A file is forwarded unchanged, since
// clients check its hash, unless a credential is found within lookahead. Such a file, and any stream, is decoded.
func searchable(response *http.Response, path string, hidden mask.Set) (io.Reader, error) {
	var open mask.Decoder
	var body io.Reader = response.Body
	switch strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
		return body, nil
	case "gzip", "x-gzip":
		open = func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case "deflate":
		open = func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	default:
		return nil, unsearchable("its Content-Encoding is neither gzip nor deflate")
	}
	isArchive := archiveType.MatchString(response.Header.Get("Content-Type"))
	if response.StatusCode == http.StatusPartialContent {
		// An archive without Content-Encoding would not be searched either. The
		// path is no proof, as the sandbox chooses it.
		if isArchive {
			return body, nil
		}
		return nil, unsearchable("it is a range of a compressed body")
	}
	if response.ContentLength > 0 || isArchive || archivePath.MatchString(path) {
		var sent, cleared bytes.Buffer
		source := &struct{ io.Reader }{io.TeeReader(body, &sent)}
		unchanged := hidden.Compressed(source, open)
		if _, err := io.CopyN(&cleared, unchanged, lookahead); err == nil || errors.Is(err, io.EOF) {
			source.Reader = body // No more needs to be kept.
			return io.MultiReader(&cleared, unchanged), nil
		}
		body = io.MultiReader(&sent, body)
	}
	for name := range response.Header {
		if encodedHeader.MatchString(name) {
			delete(response.Header, name)
		}
	}
	response.ContentLength = -1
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
