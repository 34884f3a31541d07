// Package rpc holds what the agent's services share: error and JSON responses, and the flushing and keepalives of
// streams.
package rpc

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"connectrpc.com/connect"
)

func Errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

// Invalid returns the error for a request that must change.
func Invalid(format string, args ...any) error {
	return Errorf(connect.CodeInvalidArgument, format, args...)
}

// Message returns an error's text without its code.
func Message(err error) string {
	if coded, ok := errors.AsType[*connect.Error](err); ok {
		return coded.Message()
	}
	return err.Error()
}

// Text replaces invalid UTF-8. In a protobuf string, one invalid byte of a file name would fail the whole response.
func Text(raw string) string { return strings.ToValidUTF8(raw, "\ufffd") }

// WriteError writes the error response of a plain HTTP request, in the form that the SDKs read.
func WriteError(w http.ResponseWriter, status int, message string) {
	WriteJSON(w, status, map[string]any{"code": status, "message": message})
}

func WriteJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// Encode fails only if the client has disconnected.
	_ = json.NewEncoder(w).Encode(value)
}
