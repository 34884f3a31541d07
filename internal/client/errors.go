package client

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"connectrpc.com/connect"

	"cubby/internal/util/agentstream"
)

const maxErrorBytes = 64 << 10

// Error is an error response from the server or from a sandbox's agent.
type Error struct {
	// Status is the HTTP status. For an error in a stream, it is the status that the Connect code maps to.
	Status int
	// Message names the cause. It may come from a sandbox, and is then untrusted.
	Message string
	// Code is the API's error_code, or the agent's Connect code. It may be empty.
	Code string
}

func (e *Error) Error() string { return e.Message }

// UnreachableError means that a call got no response. The call may still have taken effect.
type UnreachableError struct {
	URL   string
	Cause error
}

func (e *UnreachableError) Error() string {
	cause := e.Cause
	if inner, ok := errors.AsType[*url.Error](cause); ok {
		cause = inner.Err
	}
	return fmt.Sprintf("no answer from the server at %s: %v", e.URL, cause)
}

func (e *UnreachableError) Unwrap() error { return e.Cause }

// Status returns the status of the Error in err, or 0 if it holds none.
func Status(err error) int {
	if apiErr, ok := errors.AsType[*Error](err); ok {
		return apiErr.Status
	}
	return 0
}

func IsNotFound(err error) bool { return Status(err) == http.StatusNotFound }

func readError(resp *http.Response) *Error {
	var body struct {
		Code      any    `json:"code"` // A status from the API, a name from Connect.
		Message   string `json:"message"`
		ErrorCode string `json:"error_code"`
	}
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes))
	// The interpreter sends errors as plain text. For a proxy's HTML page, only the status is reported.
	isPlain := strings.HasPrefix(resp.Header.Get("Content-Type"), "text/plain")
	if json.Unmarshal(text, &body) != nil && isPlain && resp.StatusCode >= http.StatusBadRequest {
		body.Message = strings.TrimSpace(string(text))
	}
	connectCode, _ := body.Code.(string)
	return &Error{
		Status:  resp.StatusCode,
		Message: cmp.Or(body.Message, "the server answered "+resp.Status),
		Code:    cmp.Or(body.ErrorCode, connectCode),
	}
}

// streamStatus follows the Connect protocol's table of codes.
var streamStatus = map[connect.Code]int{
	connect.CodeInvalidArgument:    http.StatusBadRequest,
	connect.CodeFailedPrecondition: http.StatusBadRequest,
	connect.CodeOutOfRange:         http.StatusBadRequest,
	connect.CodeUnauthenticated:    http.StatusUnauthorized,
	connect.CodePermissionDenied:   http.StatusForbidden,
	connect.CodeNotFound:           http.StatusNotFound,
	connect.CodeAlreadyExists:      http.StatusConflict,
	connect.CodeAborted:            http.StatusConflict,
	connect.CodeResourceExhausted:  http.StatusTooManyRequests,
	connect.CodeUnimplemented:      http.StatusNotImplemented,
	connect.CodeUnavailable:        http.StatusServiceUnavailable,
	connect.CodeDeadlineExceeded:   http.StatusGatewayTimeout,
}

var errStreamCut = errors.New("the stream closed before the command had ended")

// rpcError converts an RPC's error to the error types of the other calls.
func (s *Sandbox) rpcError(err error) error {
	if errors.Is(err, agentstream.ErrNoEnd) {
		return &UnreachableError{URL: s.client.url, Cause: errStreamCut}
	}
	failure, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return err
	}
	if apiErr, ok := errors.AsType[*Error](err); ok {
		return apiErr
	}
	if unreachable, ok := errors.AsType[*UnreachableError](err); ok {
		return unreachable
	}
	switch code := failure.Code(); {
	case connect.IsWireError(err), code == connect.CodeResourceExhausted:
		status := cmp.Or(streamStatus[code], http.StatusInternalServerError)
		return &Error{Status: status, Message: failure.Message(), Code: code.String()}
	case code == connect.CodeCanceled, code == connect.CodeDeadlineExceeded:
		return failure.Unwrap()
	}
	return &UnreachableError{URL: s.client.url, Cause: failure.Unwrap()}
}
