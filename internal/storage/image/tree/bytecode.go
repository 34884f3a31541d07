package tree

import (
	"encoding/binary"
	"path"
	"strings"
	"time"
)

// pycHeader opens a compiled Python file (PEP 552).
type pycHeader struct {
	Magic      uint32
	HashFlags  uint32 // zero if the two fields below decide whether it is stale
	SourceTime uint32
	SourceSize uint32
}

// restoreSourceTimes keeps the compiled Python files among entries valid.
//
// Python notes its source's time rounded down to the second, and runsc exports
// it rounded to the nearest. Left so, half of what pip installed would be
// compiled again in every sandbox that imports it.
func (t *Tree) restoreSourceTimes(entries []entry) {
	for _, member := range entries {
		dir, base := path.Split(member.name)
		sourceDir, isCache := strings.CutSuffix(dir, "/__pycache__/")
		if !isCache || path.Ext(base) != ".pyc" || !member.node.IsRegular() {
			continue
		}
		module, _, _ := strings.Cut(base, ".")
		source := t.findNoFollow(sourceDir + "/" + module + ".py")
		var header pycHeader
		if !source.IsRegular() || binary.Read(member.node.Reader(), binary.LittleEndian, &header) != nil {
			continue
		}
		noted := time.Unix(int64(header.SourceTime), 0)
		if header.HashFlags == 0 && int64(header.SourceSize) == source.Size() && source.ModTime.Sub(noted) == time.Second {
			source.ModTime = noted
		}
	}
}
