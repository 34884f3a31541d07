package apierr

import (
	"errors"
	"time"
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
