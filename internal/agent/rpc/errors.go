// Package rpc holds what the agent's services share: errors for the wire, and
// the pacing of streams.
package rpc

import (
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
)

// Errorf returns an error with a code for the client.
func Errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

// Message returns an error's text without its code.
func Message(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

// Text makes any bytes fit for a protobuf string, where one stray byte in a
// file's name would fail the whole reply.
func Text(raw string) string { return strings.ToValidUTF8(raw, "\ufffd") }
