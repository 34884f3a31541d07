package files

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
)

// Nearly every client accepts gzip, but compressing a large file is slower than sending it, so only files between
// these sizes are compressed unless the client requires gzip.
const (
	minGzipSize = 1 << 10
	maxGzipSize = 128 << 10
)

var partialOrConditional = []string{"Range", "If-Range", "If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"}

// Download serves GET /files.
func (s *Service) Download(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	actor, err := s.settings.Actor(query.Get("username"))
	if err != nil {
		return err
	}
	file, info, err := openRegular(actor.Resolve(query.Get("path")))
	if err != nil {
		return err
	}
	defer file.Close()

	plainOK, gzipOK := acceptedEncodings(strings.Join(r.Header.Values("Accept-Encoding"), ","))
	whole := !slices.ContainsFunc(partialOrConditional, func(name string) bool { return r.Header.Get(name) != "" })
	compress := gzipOK && whole && (!plainOK || minGzipSize <= info.Size() && info.Size() <= maxGzipSize)
	if !compress && !plainOK {
		rpc.WriteError(w, http.StatusNotAcceptable,
			"accept the identity encoding, or gzip for a request without ranges and conditions")
		return nil
	}

	header := w.Header()
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(filepath.Ext(info.Name())), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": info.Name()}))
	header.Set("Last-Modified", info.ModTime().UTC().Format(http.TimeFormat))
	header.Set("Vary", "Accept-Encoding")
	// Without this a browser guesses how long a file stays fresh.
	header.Set("Cache-Control", "no-cache")
	etag := fmt.Sprintf(`"%x-%x"`, info.ModTime().UnixNano(), info.Size())
	header.Set("ETag", etag)
	switch {
	case compress:
		header.Set("ETag", "W/"+etag)
		header.Set("Content-Encoding", "gzip")
		err = sendGzip(w, file)
	case info.Size() == 0 && whole:
		// The files in /proc claim to be empty.
		_, err = io.Copy(w, file)
	default:
		http.ServeContent(w, r, "", info.ModTime(), file)
	}
	if err != nil {
		// Abort the connection, so that the client cannot mistake a part for the whole file.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// sendGzip uses stateless compression, which avoids a megabyte of tables.
func sendGzip(w io.Writer, content io.Reader) error {
	compressor, _ := gzip.NewWriterLevel(w, gzip.StatelessCompression) // Only an unknown level fails.
	if _, err := io.Copy(compressor, content); err != nil {
		return err
	}
	return compressor.Close()
}

// openRegular rejects devices and pipes, where a read might block or never end.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = rpc.Invalid("%q is a directory", path)
	case !info.Mode().IsRegular():
		err = rpc.Invalid("%q is not a regular file: read it with a command", path)
	default:
		return file, info, nil
	}
	file.Close()
	return nil, nil, err
}

// acceptedEncodings parses an Accept-Encoding header (RFC 9110, 12.5.3).
func acceptedEncodings(header string) (plainOK, gzipOK bool) {
	accepted := map[string]bool{}
	for item := range strings.SplitSeq(strings.ToLower(header), ",") {
		name, weight, _ := strings.Cut(item, ";")
		quality, err := strconv.ParseFloat(strings.TrimPrefix(strings.TrimSpace(weight), "q="), 64)
		accepted[strings.TrimSpace(name)] = err != nil || quality > 0
	}
	isAccepted := func(name string, otherwise bool) bool {
		for _, key := range []string{name, "*"} {
			if ok, named := accepted[key]; named {
				return ok
			}
		}
		return otherwise
	}
	return isAccepted("identity", true), isAccepted("gzip", false)
}
