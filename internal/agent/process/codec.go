package process

import (
	"encoding/base64"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"cubby/internal/proto/processpb"
)

// JSONCodec is protobuf JSON with a fast path for a command's output, which protojson would copy several times and
// scan for characters to escape.
type JSONCodec struct{}

func (JSONCodec) Name() string { return "json" }

// Unmarshal implements connect.Codec. It ignores unknown fields, which newer clients may send.
func (JSONCodec) Unmarshal(data []byte, value any) error {
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, value.(proto.Message))
}

func (c JSONCodec) Marshal(value any) ([]byte, error) { return c.MarshalAppend(nil, value) }

// MarshalAppend lets Connect supply a buffer from its pool.
func (JSONCodec) MarshalAppend(buffer []byte, value any) ([]byte, error) {
	if name, output := outputOf(value); len(output) > 0 {
		buffer = fmt.Appendf(buffer, `{"event":{"data":{"%s":"`, name)
		return append(base64.StdEncoding.AppendEncode(buffer, output), `"}}}`...), nil
	}
	return protojson.MarshalOptions{}.MarshalAppend(buffer, value.(proto.Message))
}

func outputOf(value any) (name string, output []byte) {
	response, ok := value.(interface {
		GetEvent() *processpb.ProcessEvent
	})
	if !ok {
		return "", nil
	}
	switch data := response.GetEvent().GetData(); {
	case data.GetStdout() != nil:
		return "stdout", data.GetStdout()
	case data.GetStderr() != nil:
		return "stderr", data.GetStderr()
	default:
		return "pty", data.GetPty()
	}
}
