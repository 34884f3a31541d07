package apierr

import (
	"errors"
	"time"
)

// NodeUnavailableCode marks the refusals that are due to a node, and that another node or a short wait cures.
const NodeUnavailableCode = "node_unavailable"

func NodeUnavailable(format string, args ...any) *Error {
	return New(Unavailable, format, args...).WithCode(NodeUnavailableCode).WithRetryAfter(time.Second)
}

var ErrMoving = NodeUnavailable("it is moving between nodes; try again")

// NotOwnerError is the error of a request that is for another node. Nothing of it has been done.
type NotOwnerError struct{ Node string }

func (e *NotOwnerError) Error() string { return ErrMoving.Error() }

// Unwrap is what a client hears if nobody passes the request on.
func (e *NotOwnerError) Unwrap() error { return ErrMoving }

// OwnerOf gives the node of an Elsewhere, or "" for any other error.
func OwnerOf(err error) string {
	if elsewhere, ok := errors.AsType[*NotOwnerError](err); ok {
		return elsewhere.Node
	}
	return ""
}
