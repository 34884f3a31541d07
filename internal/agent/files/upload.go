package files

import (
	"bufio"
	"encoding/json"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
)

const (
	// readAhead saves system calls for parsers that read 4 KB at a time.
	readAhead = 256 << 10
	// maxDrained is how much of a rejected upload is read and discarded. Most clients read the response only after
	// they have sent the whole body.
	maxDrained = 1 << 30

	maxComposeRequest = 1 << 20
	maxComposeSources = 1024
)

// formEscapes undoes what HTML forms do to a file's name.
var formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")

// savedFile is one entry of an upload's response.
type savedFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// upload is one request that writes files.
type upload struct {
	actor    settings.Actor
	metadata map[string]string
	files    []savedFile
	paths    map[string]bool
}

func (u *upload) save(name string, content io.Reader) error {
	if name == "" {
		return rpc.Invalid("name the path of the file to write")
	}
	path := u.actor.Resolve(name)
	if u.paths[path] {
		return rpc.Invalid("the upload names %q twice; only the first was written", path)
	}
	if err := u.write(path, content); err != nil {
		return err
	}
	u.paths[path] = true
	u.files = append(u.files, savedFile{Name: filepath.Base(path), Path: path, Type: "file", Metadata: u.metadata})
	return nil
}

// Upload serves POST /files.
func (s *Service) Upload(w http.ResponseWriter, r *http.Request) error {
	files, err := s.receive(r)
	// Drain after a success too: a form may have an epilogue, and the connection can then be reused.
	_, _ = io.CopyN(io.Discard, r.Body, maxDrained)
	if err != nil {
		return err
	}
	rpc.WriteJSON(w, http.StatusOK, files)
	return nil
}

func (s *Service) receive(r *http.Request) ([]savedFile, error) {
	query := r.URL.Query()
	actor, err := s.settings.Actor(query.Get("username"))
	if err != nil {
		return nil, err
	}
	metadata, err := parseMetadata(r.Header)
	if err != nil {
		return nil, err
	}
	body, err := decodedBody(r)
	if err != nil {
		return nil, err
	}
	u := &upload{actor: actor, metadata: metadata, paths: map[string]bool{}}
	mediaType, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch mediaType {
	case "application/octet-stream":
		err = u.save(query.Get("path"), body)
	case "multipart/form-data":
		err = u.saveForm(multipart.NewReader(buffered(body, r.ContentLength), params["boundary"]), query.Get("path"))
	default:
		err = rpc.Invalid("send files as multipart/form-data or application/octet-stream, not %q", mediaType)
	}
	return u.files, err
}

func buffered(body io.Reader, length int64) io.Reader {
	if length < 0 || length > readAhead {
		length = readAhead
	}
	return bufio.NewReaderSize(body, int(length))
}

func decodedBody(r *http.Request) (io.Reader, error) {
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(buffered(r.Body, r.ContentLength))
		if err != nil {
			return nil, rpc.Invalid("the body is not gzip: %w", err)
		}
		return body, nil
	default:
		return nil, rpc.Invalid("the only Content-Encoding supported is gzip, not %q", encoding)
	}
}

// saveForm saves each part named "file" to path or, if path is empty, to the part's file name. A path that ends in a
// slash is the directory for that name.
func (u *upload) saveForm(form *multipart.Reader, path string) error {
	for {
		part, err := form.NextPart()
		// Only a bare io.EOF is the form's proper end; a truncated form returns a wrapped io.EOF.
		if err == io.EOF { //nolint:errorlint // See above.
			break
		}
		if err != nil {
			return rpc.Invalid("the form is cut short or damaged: %w", err)
		}
		// Part.FileName would strip the directories.
		_, params, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err != nil {
			return rpc.Invalid("a part of the form has a bad Content-Disposition: %w", err)
		}
		if params["name"] != "file" {
			continue
		}
		name, sent := path, formEscapes.Replace(params["filename"])
		if path == "" {
			name = sent
		} else if strings.HasSuffix(path, "/") {
			sent = filepath.Base(sent)
			if sent == "." || sent == ".." || sent == "/" {
				return rpc.Invalid("%q is a directory, so each file of the form needs a name", path)
			}
			name += sent
		}
		if err := u.save(name, part); err != nil {
			return err
		}
	}
	if len(u.files) == 0 {
		return rpc.Invalid(`the form has no part named "file"`)
	}
	return nil
}

// Compose serves POST /files/compose, which concatenates files and keeps the sources.
func (s *Service) Compose(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		SourcePaths []string `json:"source_paths"`
		Destination string   `json:"destination"`
		Username    string   `json:"username"`
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxComposeRequest)).Decode(&request); err != nil {
		return rpc.Invalid("read the request's JSON: %w", err)
	}
	if n := len(request.SourcePaths); n == 0 || n > maxComposeSources {
		return rpc.Invalid("name 1 to %d source_paths, not %d", maxComposeSources, n)
	}
	actor, err := s.settings.Actor(request.Username)
	if err != nil {
		return err
	}
	var sources []io.Reader
	for _, path := range request.SourcePaths {
		file, _, err := openRegular(actor.Resolve(path))
		if err != nil {
			return err
		}
		defer file.Close()
		sources = append(sources, file)
	}
	u := &upload{actor: actor, paths: map[string]bool{}}
	if err := u.save(request.Destination, io.MultiReader(sources...)); err != nil {
		return err
	}
	rpc.WriteJSON(w, http.StatusOK, u.files[0])
	return nil
}
