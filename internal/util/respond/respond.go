// Package respond writes JSON responses, and errors in the form that clients expect.
package respond

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"net/http"
	"strconv"

	"cubby/internal/proto/rest"
	"cubby/internal/util/apierr"
)

// JSON writes a response. A nil body writes none.
func JSON(w http.ResponseWriter, status int, body any) {
	var encoded []byte
	if body != nil {
		var err error
		if encoded, err = json.Marshal(body); err != nil {
			Error(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
	}
	if status != http.StatusNoContent {
		w.Header().Set("Content-Length", strconv.Itoa(len(encoded)))
	}
	w.WriteHeader(status)
	_, _ = w.Write(encoded)
}

// RequestIDHeader ties a response to its lines in the log.
const RequestIDHeader = "X-Request-Id"

// Error writes an error response, and returns its status.
func Error(w http.ResponseWriter, err error) int {
	body := Describe(err, "request", w.Header().Get(RequestIDHeader))
	AdviseRetry(w, err)
	JSON(w, body.Code, body)
	return body.Code
}

// AdviseRetry tells the client how long to wait, if the error says.
func AdviseRetry(w http.ResponseWriter, err error) {
	if apierr.CodeOf(err) == apierr.OutcomeUnknownCode {
		// The SDKs would otherwise repeat the request, whatever it does.
		w.Header().Set("Should-Retry", "false")
	}
	if marked, ok := errors.AsType[*apierr.Error](err); ok && marked.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(marked.RetryAfter.Seconds()))))
	}
}

// Describe returns what a client may know of an error. The rest goes to the log, with the logged attributes.
func Describe(err error, logged ...any) rest.Error {
	if marked, ok := errors.AsType[*apierr.Error](err); ok {
		return rest.Error{Code: marked.Kind.Status(), Message: marked.Error(), ErrorCode: marked.Code}
	}
	if errors.Is(err, context.Canceled) {
		return rest.Error{Code: http.StatusServiceUnavailable, Message: "the request was cut short; try again"}
	}
	slog.Error("a request failed", append(logged, "error", err)...)
	return rest.Error{
		Code: http.StatusInternalServerError, Message: "the server failed; its log has the cause",
		ErrorCode: "internal_server_error",
	}
}
