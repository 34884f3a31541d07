package jupyter

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"
)

const (
	protocolVersion = "5.3"
	// delimiter comes between a message's routing frames and its signature.
	delimiter = "<IDS|MSG>"
)

type Message struct {
	Type string
	// Parent is the id of the request that caused the message.
	Parent string
	// Piped is true if the message came through ReceivePipe, and so has no Parent.
	Piped bool
	// TooLarge is true if the content was over MaxMessageBytes, and was dropped.
	TooLarge bool
	Content
}

// Content is the union of the fields that Cubby reads from all message types.
type Content struct {
	// State is "busy" or "idle", in a status.
	State string `json:"execution_state"`
	// Status is "ok" in the reply to a request that succeeded.
	Status string `json:"status"`
	Count  int    `json:"execution_count"`

	// Stream is "stdout" or "stderr".
	Stream string `json:"name"`
	Text   string `json:"text"`
	// Data holds the representations of a result, by MIME type.
	Data map[string]json.RawMessage `json:"data"`

	ErrorName  string   `json:"ename"`
	ErrorValue string   `json:"evalue"`
	Traceback  []string `json:"traceback"`
}

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Date     string `json:"date"`
	Version  string `json:"version"`
}

// send signs and sends a request, and returns its id.
func (c *Client) send(to *socket, kind string, content map[string]any) (id string, err error) {
	id = rand.Text()
	// Marshal cannot fail on strings and booleans.
	body, _ := json.Marshal(content)
	date := time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")
	head, _ := json.Marshal(header{
		ID: id, Type: kind, Session: c.sessionID, Username: "cubby", Date: date, Version: protocolVersion,
	})
	signed := [][]byte{head, []byte("{}"), []byte("{}"), body}
	signature := hmac.New(sha256.New, []byte(c.key))
	for _, frame := range signed {
		signature.Write(frame)
	}
	frames := append([][]byte{[]byte(delimiter), hex.AppendEncode(nil, signature.Sum(nil))}, signed...)
	return id, to.send(frames...)
}

// decode checks no signature: the Jupyter kernel runs the sandbox's code, so its messages are untrusted either way.
func decode(frames [][]byte) (_ Message, ok bool) {
	start := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
	if start < 0 || len(frames) < start+6 {
		return Message{}, false
	}
	var own, parent header
	if json.Unmarshal(frames[start+2], &own) != nil {
		return Message{}, false
	}
	content := frames[start+5]
	message := Message{Type: own.Type, TooLarge: content == nil}
	// A field of an unexpected type, such as R's [] for an empty object, is left empty and the rest are read.
	_ = json.Unmarshal(frames[start+3], &parent)
	_ = json.Unmarshal(content, &message.Content)
	message.Parent = parent.ID
	return message, true
}
