package checksum

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/zeebo/xxh3"
)

// A list of sums is stored as follows, with numbers of 64 bits in little-endian order:
//
//	header
//	for each file: the name's length, the name, the file's size, File.Blocks
//	the XXH3-64 of all that
//
// The header has the version, which also fixes the hash and the size of a block.
const header = "cubby sums 1\n"

var errMalformed = errors.New("it is not a list of checksums that this build can read")

// Encode returns the stored form of a list.
func Encode(files []File) []byte {
	encoded := []byte(header)
	for _, file := range files {
		encoded = append(binary.LittleEndian.AppendUint64(encoded, uint64(len(file.Name))), file.Name...)
		encoded = append(binary.LittleEndian.AppendUint64(encoded, uint64(file.Size)), file.Blocks...)
	}
	return binary.LittleEndian.AppendUint64(encoded, xxh3.Hash(encoded))
}

// Decode reads what Encode wrote. The result refers to encoded.
func Decode(encoded []byte) (files []File, err error) {
	end := len(encoded) - sumBytes
	if end < 0 || xxh3.Hash(encoded[:end]) != binary.LittleEndian.Uint64(encoded[end:]) {
		return nil, fmt.Errorf("the list of checksums %w", ErrMismatch)
	}
	rest, ok := bytes.CutPrefix(encoded[:end], []byte(header))
	for ok && len(rest) > 0 {
		var file File
		file, rest, ok = cutFile(rest)
		files = append(files, file)
	}
	if !ok {
		return nil, errMalformed
	}
	return files, nil
}

func cutFile(encoded []byte) (file File, rest []byte, ok bool) {
	nameBytes, rest, ok := cutNumber(encoded)
	if !ok || nameBytes > int64(len(rest)) {
		return File{}, nil, false
	}
	file.Name = string(rest[:nameBytes])
	file.Size, rest, ok = cutNumber(rest[nameBytes:])
	length := blockCount(file.Size) * sumBytes
	if !ok || length > int64(len(rest)) || !filepath.IsLocal(file.Name) {
		return File{}, nil, false
	}
	file.Blocks = rest[:length:length]
	return file, rest[length:], true
}

func cutNumber(encoded []byte) (number int64, rest []byte, ok bool) {
	if len(encoded) < 8 || binary.LittleEndian.Uint64(encoded) >= 1<<62 {
		return 0, nil, false
	}
	return int64(binary.LittleEndian.Uint64(encoded)), encoded[8:], true
}
