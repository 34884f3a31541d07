package fake

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
)

func (m *Machine) requestedPath(r *http.Request) string {
	return resolve(home(read(m, &m.settings).GetDefaultUser()), r.URL.Query().Get("path"))
}

func (m *Machine) download(w http.ResponseWriter, r *http.Request) {
	content, found := m.File(m.requestedPath(r))
	if !found {
		http.Error(w, fmt.Sprintf("path '%s' does not exist", m.requestedPath(r)), http.StatusNotFound)
		return
	}
	_, _ = io.WriteString(w, content)
}

func (m *Machine) upload(w http.ResponseWriter, r *http.Request) {
	content, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	m.WriteFile(m.requestedPath(r), string(content))
	_, _ = io.WriteString(w, "[]")
}

func (m *Machine) applyLayer(w http.ResponseWriter, r *http.Request) {
	for layer := tar.NewReader(r.Body); ; {
		header, err := layer.Next()
		if errors.Is(err, io.EOF) {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(layer)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if header.Typeflag == tar.TypeReg {
			m.WriteFile(path.Join("/", header.Name), string(content))
		}
	}
}

// listingPatterns recognizes the script with which package workdir finds files, and returns its arguments.
func listingPatterns(args []string) (patterns []string, ok bool) {
	if len(args) < 3 || !strings.HasPrefix(args[1], "shopt -s globstar") {
		return nil, false
	}
	return args[3:], true
}

// listMatches prints what that script would, for files, folders and globs without "**".
func (m *Machine) listMatches(dir string, patterns []string) string {
	m.host.mu.Lock()
	defer m.host.mu.Unlock()
	var listing strings.Builder
	for _, pattern := range patterns {
		pattern = path.Join(dir, pattern)
		for _, name := range slices.Sorted(maps.Keys(m.files)) {
			if matches, _ := path.Match(pattern, name); matches || strings.HasPrefix(name, pattern+"/") {
				listing.WriteString(strings.TrimPrefix(name, dir+"/") + "\x00")
			}
		}
		listing.WriteByte(0)
	}
	return listing.String()
}
