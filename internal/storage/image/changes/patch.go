package changes

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"

	"cubby/internal/storage/image/tree"
)

// makePatch covers the content of regular files. It holds each file's part
// whole or not at all, so that even a patch cut short applies.
func makePatch(ctx context.Context, differences []difference) (patch string, whole bool, err error) {
	var text strings.Builder
	var input int64
	for _, d := range differences {
		if d.sameContent || (!d.before.IsRegular() && !d.after.IsRegular()) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return "", false, err
		}
		before, after := sideOf("a", d.path, d.before), sideOf("b", d.path, d.after)
		var part []byte
		if max(before.content.Size(), after.content.Size()) > MaxPatchFileBytes {
			part = fmt.Appendf(nil, "Large files %s and %s differ\n", before.label, after.label)
		} else if input += before.content.Size() + after.content.Size(); input > MaxPatchInput {
			return text.String(), false, nil
		} else if part, err = unified(before, after); err != nil {
			return "", false, err
		}
		if text.Len()+len(part) > MaxPatchBytes {
			return text.String(), false, nil
		}
		text.Write(part)
	}
	return text.String(), true, nil
}

// side is one version of a file.
type side struct {
	label   string
	content *io.SectionReader
}

func sideOf(root, path string, node *tree.Node) side {
	if !node.IsRegular() {
		return side{"/dev/null", node.Reader()}
	}
	return side{quote(root + path), node.Reader()}
}

// quote writes a name as patch and git read it, so that none can pose as a line of the patch.
func quote(name string) string {
	if !strings.Contains(name, " ") && strconv.Quote(name) == `"`+name+`"` {
		return name
	}
	quoted := []byte{'"'}
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted = fmt.Appendf(quoted, `\%03o`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(append(quoted, '"'))
}

func unified(before, after side) ([]byte, error) {
	was, err := io.ReadAll(before.content)
	if err != nil {
		return nil, err
	}
	is, err := io.ReadAll(after.content)
	if err != nil {
		return nil, err
	}
	if !isText(was) || !isText(is) {
		return fmt.Appendf(nil, "Binary files %s and %s differ\n", before.label, after.label), nil
	}
	// This diff takes O(n log n) time whatever the input, where most take O(n²).
	return diff.Diff(before.label, was, after.label, is), nil
}

func isText(content []byte) bool { return utf8.Valid(content) && bytes.IndexByte(content, 0) < 0 }
