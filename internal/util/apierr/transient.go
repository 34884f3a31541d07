package apierr

import (
	"context"
	"errors"
	"time"

	"cubby/internal/util/wait"
)

const (
	// NodeUnavailableCode marks an error that may not recur on another node, or after a short wait.
	NodeUnavailableCode = "node_unavailable"
	// OutcomeUnknownCode marks a request that another node may have carried out, so that repeating it is unsafe.
	OutcomeUnknownCode = "outcome_unknown"
)

// NodeUnavailable formats an error with NodeUnavailableCode.
func NodeUnavailable(format string, args ...any) *Error {
	return New(Unavailable, format, args...).WithCode(NodeUnavailableCode).WithRetryAfter(time.Second)
}

// ErrMoving is what a client gets when a request cannot be brought to the node that owns its target.
var ErrMoving = NodeUnavailable("it is moving between nodes; try again")

// NotOwnerError says that another node of the cluster must serve the request. None of it has been carried out.
type NotOwnerError struct{ Node string }

func (e *NotOwnerError) Error() string { return ErrMoving.Error() }
func (e *NotOwnerError) Unwrap() error { return ErrMoving }

// OwnerOf returns the node that a NotOwnerError names, or "" for any other error.
func OwnerOf(err error) string {
	if notOwner, ok := errors.AsType[*NotOwnerError](err); ok {
		return notOwner.Node
	}
	return ""
}

// IsOutage reports whether an error is transient, such as that of a database that restarts.
func IsOutage(err error) bool {
	marked, ok := errors.AsType[*Error](err)
	return ok && marked.Kind == Unavailable && marked.RetryAfter > 0
}

// RetryOutages calls work at least once, and retries it until it has no transient error or ctx ends.
func RetryOutages(ctx context.Context, work func() error) error {
	return wait.Retry(ctx, wait.Backoff{Min: time.Second}, IsOutage, work)
}
