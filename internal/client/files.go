package client

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/filesystempb"
)

// Entry describes a file in a sandbox. Every field is untrusted.
type Entry = filesystempb.EntryInfo

// Stat describes a path. In all file methods, a relative path starts at the user's home.
func (s *Sandbox) Stat(ctx context.Context, path string) (*Entry, error) {
	resp, err := callAgent(ctx, s, s.filesystem().Stat, &filesystempb.StatRequest{Path: path})
	return resp.GetEntry(), err
}

// ListDir lists a directory down to a depth, at least 1, without following links.
func (s *Sandbox) ListDir(ctx context.Context, path string, depth uint32) ([]*Entry, error) {
	resp, err := callAgent(ctx, s, s.filesystem().ListDir, &filesystempb.ListDirRequest{Path: path, Depth: depth})
	return resp.GetEntries(), err
}

// MakeDir makes a directory and its parents. It returns status 409 if the directory exists.
func (s *Sandbox) MakeDir(ctx context.Context, path string) error {
	_, err := callAgent(ctx, s, s.filesystem().MakeDir, &filesystempb.MakeDirRequest{Path: path})
	return err
}

func (s *Sandbox) Move(ctx context.Context, from, to string) error {
	_, err := callAgent(ctx, s, s.filesystem().Move, &filesystempb.MoveRequest{Source: from, Destination: to})
	return err
}

// Remove deletes a file, or a directory with all that it holds.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	_, err := callAgent(ctx, s, s.filesystem().Remove, &filesystempb.RemoveRequest{Path: path})
	return err
}

// Upload streams content into a file, and makes its parents. It does not close content.
func (s *Sandbox) Upload(ctx context.Context, path string, content io.Reader) error {
	header := s.header(agentapi.EnvdPort)
	header.Set("Content-Type", "application/octet-stream")
	return discardBody(s.client.open(ctx, http.MethodPost, s.fileRoute(path), header, io.NopCloser(content)))
}

// Download streams a file. The caller closes the stream, whose Read returns an error if the download is cut short.
func (s *Sandbox) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.client.open(ctx, http.MethodGet, s.fileRoute(path), s.header(agentapi.EnvdPort), nil)
}

func (s *Sandbox) fileRoute(path string) string {
	return "/files?" + query("path", path, "username", s.user).Encode()
}

// ReadAt returns up to limit bytes of a file from an offset on, and the size of
// the whole file, or -1 if that is not known.
func (s *Sandbox) ReadAt(ctx context.Context, path string, offset int64, limit int) (data []byte, size int64, err error) {
	header := s.header(agentapi.EnvdPort)
	if offset > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+int64(limit)-1))
	}
	resp, err := s.client.request(ctx, http.MethodGet, s.fileRoute(path), header, nil)
	if Status(err) == http.StatusRequestedRangeNotSatisfiable {
		_, size, err = s.ReadAt(ctx, path, 0, 0)
		return nil, size, err
	} else if err != nil {
		return nil, 0, err
	}
	defer resp.Body.Close()
	size = resp.ContentLength
	if resp.StatusCode == http.StatusPartialContent {
		_, whole, _ := strings.Cut(resp.Header.Get("Content-Range"), "/")
		size, err = strconv.ParseInt(whole, 10, 64)
	} else { // Files of unknown size, as in /proc, ignore the Range header.
		_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, offset))
	}
	if err != nil {
		return nil, 0, err
	}
	data, err = io.ReadAll(io.LimitReader(resp.Body, int64(limit)))
	return data, size, err
}

// IsDir reports whether an entry is a directory, or a link to one.
func IsDir(entry *Entry) bool {
	return entry.GetType() == filesystempb.FileType_FILE_TYPE_DIRECTORY
}

// DownloadURL returns a URL from which anyone can GET a file until it expires.
func (s *Sandbox) DownloadURL(path string, expires time.Time) string {
	return s.signedURL(path, "read", expires)
}

// UploadURL returns a URL to which anyone can POST a file until it expires. A
// path that ends in a slash is a directory, which takes the files of a form.
func (s *Sandbox) UploadURL(path string, expires time.Time) string {
	return s.signedURL(path, "write", expires)
}

func (s *Sandbox) signedURL(path, operation string, expires time.Time) string {
	expiry := strconv.FormatInt(expires.Unix(), 10)
	digest := sha256.Sum256([]byte(strings.Join([]string{path, operation, s.user, s.token, expiry}, ":")))
	signature := "v1_" + base64.RawStdEncoding.EncodeToString(digest[:])
	return s.client.url + s.fileRoute(path) + "&" + query("signature", signature, "signature_expiration", expiry).Encode()
}
