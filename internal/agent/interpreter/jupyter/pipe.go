package jupyter

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
)

// ReceivePipe delivers the messages on a pipe as if they came from IOPub, until the pipe is closed. Each line is a
// message: its type, a space, and its content as JSON.
func (c *Client) ReceivePipe(pipe io.Reader) {
	in := bufio.NewReaderSize(pipe, 64<<10)
	for {
		message, err := readPiped(in, MaxMessageBytes)
		if err != nil {
			c.reportBroken("output", err)
			return
		}
		c.deliver(message)
	}
}

// readPiped returns the next message. It skips truncated lines, which an interrupt can leave.
func readPiped(in *bufio.Reader, limit int) (Message, error) {
	for {
		line, err := readLine(in, limit)
		if err != nil {
			return Message{}, err
		}
		kind, content, ok := bytes.Cut(line, []byte(" "))
		if !ok {
			continue
		}
		message := Message{Type: string(kind), Piped: true, TooLarge: len(line) > limit}
		if message.TooLarge {
			return message, nil
		}
		if _, cut := errors.AsType[*json.SyntaxError](json.Unmarshal(content, &message.Content)); !cut {
			return message, nil
		}
	}
}

// readLine truncates a line soon after limit bytes.
func readLine(in *bufio.Reader, limit int) ([]byte, error) {
	var parts [][]byte
	for size := 0; ; {
		part, err := in.ReadSlice('\n')
		if size <= limit {
			parts, size = append(parts, bytes.Clone(part)), size+len(part)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.Join(parts, nil), err
		}
	}
}
