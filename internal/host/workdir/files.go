package workdir

import (
	"bytes"
	"encoding/base64"
	"path"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"cubby/internal/proto/rest"
	"cubby/internal/util/apierr"
)

const (
	// MaxFiles bounds the input files of a request, and the files that Find returns.
	MaxFiles = 1000
	// MaxBytes bounds all the files that travel in one JSON body.
	MaxBytes = 16 << 20

	// MaxPatterns bounds the artifacts that a request declares.
	MaxPatterns = 100

	maxPathBytes = 4096
)

// File has a clean path, relative to the working directory.
type File struct {
	Path    string
	Content []byte
}

// Decode validates and decodes the files of a request.
func Decode(sent []rest.ExecuteFile) ([]File, error) {
	if len(sent) > MaxFiles {
		return nil, apierr.New(apierr.TooLarge, "files may have %d entries at most; send an archive", MaxFiles)
	}
	files, seen, total := make([]File, len(sent)), map[string]bool{}, 0
	for i, each := range sent {
		file, err := decode(each)
		if err != nil {
			return nil, err
		}
		if seen[file.Path] {
			return nil, apierr.New(apierr.Invalid, "files has %.200q twice", file.Path)
		}
		total += len(file.Content)
		if total > MaxBytes {
			return nil, apierr.New(apierr.TooLarge,
				"the files are over the limit of %d MiB in all; create a sandbox and upload them to it", MaxBytes>>20)
		}
		files[i], seen[file.Path] = file, true
	}
	return files, nil
}

func decode(sent rest.ExecuteFile) (file File, err error) {
	if err := CheckPath(sent.Path); err != nil {
		return file, err
	}
	file.Path = path.Clean(sent.Path)
	if file.Path == "." || strings.HasSuffix(sent.Path, "/") {
		return file, apierr.New(apierr.Invalid, "%.200q names a directory; files takes files, and makes their directories",
			sent.Path)
	}
	switch sent.Encoding {
	case "", rest.ExecuteEncodingText:
		file.Content = []byte(sent.Content)
	case rest.ExecuteEncodingBase64:
		if file.Content, err = base64.StdEncoding.DecodeString(sent.Content); err != nil {
			return file, apierr.New(apierr.Invalid, "the content of %.200q is not base64: %w", file.Path, err)
		}
	default:
		return file, apierr.New(apierr.Invalid, "the encoding of %.200q is %.50q, and must be text or base64",
			file.Path, sent.Encoding)
	}
	return file, nil
}

// Encode returns the file as text if JSON can carry it exactly, and otherwise as base64.
func (f File) Encode() rest.ExecuteFile {
	if utf8.Valid(f.Content) && bytes.IndexByte(f.Content, 0) < 0 {
		return rest.ExecuteFile{Path: f.Path, Content: string(f.Content), Encoding: rest.ExecuteEncodingText}
	}
	encoded := base64.StdEncoding.EncodeToString(f.Content)
	return rest.ExecuteFile{Path: f.Path, Content: encoded, Encoding: rest.ExecuteEncodingBase64}
}

// CheckPatterns validates the artifact patterns of a request.
func CheckPatterns(patterns []string) error {
	if len(patterns) > MaxPatterns {
		return apierr.New(apierr.TooLarge, "artifacts may have %d entries at most; use a glob", MaxPatterns)
	}
	for _, pattern := range patterns {
		if err := CheckPath(pattern); err != nil {
			return err
		}
	}
	return nil
}

// CheckPath rejects a path that lexically leaves the working directory.
func CheckPath(name string) error {
	// The agent would read a leading "~/" as the user's home.
	if !filepath.IsLocal(name) || strings.HasPrefix(path.Clean(name)+"/", "~/") ||
		strings.ContainsRune(name, 0) || !utf8.ValidString(name) || len(name) > maxPathBytes {
		return apierr.New(apierr.Invalid, "%.200q is not a path within the working directory, such as data/input.csv", name)
	}
	return nil
}
