package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"cubby/internal/proto/filesystempb"
)

// Entry describes a file in a sandbox. Every field is untrusted.
type Entry = filesystempb.EntryInfo

// Stat describes a path. In all file methods, a relative path starts at the user's home.
func (s *Sandbox) Stat(ctx context.Context, path string) (*Entry, error) {
	resp, err := s.filesystem().Stat(ctx, connect.NewRequest(&filesystempb.StatRequest{Path: path}))
	if err != nil {
		return nil, s.rpcError(err)
	}
	return resp.Msg.GetEntry(), nil
}

// ListDir lists a folder down to a depth, at least 1, without following links.
func (s *Sandbox) ListDir(ctx context.Context, path string, depth uint32) ([]*Entry, error) {
	resp, err := s.filesystem().ListDir(ctx, connect.NewRequest(&filesystempb.ListDirRequest{Path: path, Depth: depth}))
	if err != nil {
		return nil, s.rpcError(err)
	}
	return resp.Msg.GetEntries(), nil
}

// MakeDir makes a folder and its parents. It returns status 409 if the folder exists.
func (s *Sandbox) MakeDir(ctx context.Context, path string) error {
	_, err := s.filesystem().MakeDir(ctx, connect.NewRequest(&filesystempb.MakeDirRequest{Path: path}))
	return s.rpcError(err)
}

// Move renames a file or folder.
func (s *Sandbox) Move(ctx context.Context, from, to string) error {
	_, err := s.filesystem().Move(ctx, connect.NewRequest(&filesystempb.MoveRequest{Source: from, Destination: to}))
	return s.rpcError(err)
}

// Remove deletes a file, or a folder with all that it holds.
func (s *Sandbox) Remove(ctx context.Context, path string) error {
	_, err := s.filesystem().Remove(ctx, connect.NewRequest(&filesystempb.RemoveRequest{Path: path}))
	return s.rpcError(err)
}

// Upload streams content into a file, and makes its parents. It does not close content.
func (s *Sandbox) Upload(ctx context.Context, path string, content io.Reader) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.fileURL(path), io.NopCloser(content))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/octet-stream")
	resp, err := s.Do(req)
	if err != nil {
		return err
	}
	_, _ = io.CopyN(io.Discard, resp.Body, maxErrorBytes) // Keeps the connection reusable.
	return resp.Body.Close()
}

// Download streams a file. The caller closes the stream, whose Read returns an error if the download is cut short.
func (s *Sandbox) Download(ctx context.Context, path string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.fileURL(path), nil)
	if err != nil {
		return nil, err
	}
	resp, err := s.Do(req)
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

func (s *Sandbox) fileURL(path string) string {
	return s.client.url + "/files?" + query("path", path, "username", s.user).Encode()
}

// ReadAt returns up to limit bytes of a file from an offset on, and the size of
// the whole file, or -1 if that is not known.
func (s *Sandbox) ReadAt(ctx context.Context, path string, offset int64, limit int) (data []byte, size int64, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.fileURL(path), nil)
	if err != nil {
		return nil, 0, err
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+int64(limit)-1))
	}
	resp, err := s.Do(req)
	if Status(err) == http.StatusRequestedRangeNotSatisfiable {
		_, size, err = s.ReadAt(ctx, path, 0, 0)
		return nil, size, err
	} else if err != nil {
		return nil, 0, err
	}
	defer func() { _ = resp.Body.Close() }()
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

// IsFolder reports whether an entry is a folder, or a link to one.
func IsFolder(entry *Entry) bool {
	return entry.GetType() == filesystempb.FileType_FILE_TYPE_DIRECTORY
}
