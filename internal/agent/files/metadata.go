package files

import (
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
)

const (
	metadataHeader    = "x-metadata-"
	metadataAttribute = "user.e2b."
	// maxMetadataKey is Linux's limit of 255 bytes for an xattr name, less the prefix.
	maxMetadataKey   = 255 - len(metadataAttribute)
	maxMetadataBytes = 4096
)

// parseMetadata returns the metadata in an upload's headers.
func parseMetadata(header http.Header) (map[string]string, error) {
	metadata := map[string]string{}
	size := 0
	for name, values := range header {
		key, ok := strings.CutPrefix(strings.ToLower(name), metadataHeader)
		if !ok {
			continue
		}
		if key == "" || len(key) > maxMetadataKey {
			return nil, rpc.Invalid("a metadata key must have 1 to %d bytes, not %d", maxMetadataKey, len(key))
		}
		value := strings.Join(values, ", ")
		if strings.ContainsFunc(key+value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, rpc.Invalid("metadata %q must be printable ASCII", key)
		}
		metadata[key] = value
		size += len(key) + len(value)
	}
	if size > maxMetadataBytes {
		return nil, rpc.Invalid("a file's metadata may have %d bytes in all, not %d", maxMetadataBytes, size)
	}
	return metadata, nil
}

func readMetadata(path string) map[string]string {
	var metadata map[string]string
	for name, value := range readAttributes(path) {
		if key, ok := strings.CutPrefix(name, metadataAttribute); ok {
			if metadata == nil {
				metadata = map[string]string{}
			}
			metadata[rpc.Text(key)] = rpc.Text(value)
		}
	}
	return metadata
}

// replaceMetadata replaces all of the file's metadata. Its other extended attributes stay.
func replaceMetadata(path string, metadata map[string]string) error {
	for key, value := range metadata {
		if err := unix.Setxattr(path, metadataAttribute+key, []byte(value), 0); err != nil {
			return fmt.Errorf("store metadata on %q: %w", path, err)
		}
	}
	for name := range readAttributes(path) {
		key, isMetadata := strings.CutPrefix(name, metadataAttribute)
		if _, keep := metadata[key]; isMetadata && !keep {
			if err := unix.Removexattr(path, name); err != nil {
				return fmt.Errorf("remove metadata from %q: %w", path, err)
			}
		}
	}
	return nil
}

// readAttributes returns a file's extended attributes, or nil where they are not supported.
func readAttributes(path string) map[string]string {
	names := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(path, buffer) })
	if names == "" {
		return nil
	}
	attributes := map[string]string{}
	for name := range strings.SplitSeq(strings.TrimSuffix(names, "\x00"), "\x00") {
		attributes[name] = readSized(func(buffer []byte) (int, error) { return unix.Getxattr(path, name, buffer) })
	}
	return attributes
}

// readSized makes an xattr system call twice: first to learn the size, then to read.
func readSized(call func([]byte) (int, error)) string {
	size, err := call(nil)
	if err != nil || size == 0 {
		return ""
	}
	buffer := make([]byte, size)
	if size, err = call(buffer); err != nil {
		return ""
	}
	return string(buffer[:size])
}
