package execute

import (
	"fmt"

	"cubby/internal/util/textcut"
)

// maxStreamBytes is how much is kept of stdout, and of stderr.
const maxStreamBytes = 1 << 20

// streamText returns what is kept of a stream, with a marker in place of the omitted bytes.
func streamText(stream *textcut.HeadTail) (text string, omitted int64) {
	head, tail, omitted := stream.Parts()
	if !stream.Truncated() {
		return string(head) + string(tail), 0
	}
	return fmt.Sprintf("%s\n[%d bytes omitted]\n%s", head, omitted, tail), omitted
}
