// Package apierr marks the errors that are meant for users. Any other error is internal, and goes only to the log.
package apierr

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"
)

// Kind says what a caller can do about an error.
type Kind int

const (
	// Internal is the kind of every unmarked error.
	Internal Kind = iota
	// Invalid means that the request must change.
	Invalid
	// Unauthenticated means that the key or token is missing or wrong.
	Unauthenticated
	// Forbidden means that the key may not do this.
	Forbidden
	// NotFound means that the project has no such thing.
	NotFound
	// Conflict means that the thing is in the wrong state.
	Conflict
	// TooLarge means that the request is over a size limit.
	TooLarge
	// TooMany means that the caller is over a rate or a quota.
	TooMany
	// Unavailable means that the same request may succeed later.
	Unavailable
	// NoSpace means that a disk is full.
	NoSpace
	// Failed means that the work went wrong, for a reason that the user may read.
	Failed
)

// Error is a failure whose message is safe to show to the caller.
type Error struct {
	Kind Kind
	// Code is a stable name for programs to match. It may be empty.
	Code string
	// RetryAfter is when trying again may succeed, if that is known.
	RetryAfter time.Duration
	err        error
}

// New formats an error as fmt.Errorf does.
func New(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, err: fmt.Errorf(format, args...)}
}

// WithCode returns a copy of the error with a code.
func (e *Error) WithCode(code string) *Error {
	coded := *e
	coded.Code = code
	return &coded
}

// WithRetryAfter returns a copy of the error with a delay to wait before a retry.
func (e *Error) WithRetryAfter(wait time.Duration) *Error {
	timed := *e
	timed.RetryAfter = wait
	return &timed
}

func (e *Error) Error() string { return e.err.Error() }
func (e *Error) Unwrap() error { return e.err }

func Is(err error, kind Kind) bool {
	marked, ok := errors.AsType[*Error](err)
	return ok && marked.Kind == kind
}

var statuses = map[Kind]int{
	Invalid:         http.StatusBadRequest,
	Unauthenticated: http.StatusUnauthorized,
	Forbidden:       http.StatusForbidden,
	NotFound:        http.StatusNotFound,
	Conflict:        http.StatusConflict,
	TooLarge:        http.StatusRequestEntityTooLarge,
	TooMany:         http.StatusTooManyRequests,
	Unavailable:     http.StatusServiceUnavailable,
	NoSpace:         http.StatusInsufficientStorage,
	Failed:          http.StatusInternalServerError,
}

// Status is the HTTP status of errors of this kind, or 0 for Internal.
func (k Kind) Status() int { return statuses[k] }

// KindOf reverses Kind.Status.
func KindOf(status int) Kind {
	for kind, known := range statuses {
		if known == status {
			return kind
		}
	}
	return Internal
}

// Explain turns an internal error into one for users, with a prefix. It leaves nil, API errors and cancellations alone.
func Explain(err error, format string, args ...any) error {
	if _, ok := errors.AsType[*Error](err); ok || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	kind := Failed
	if errors.Is(err, syscall.ENOSPC) {
		kind = NoSpace
	}
	return New(kind, "%s: %w", fmt.Sprintf(format, args...), err)
}

// CodeOf returns the code of an API error, or "" if err has none.
func CodeOf(err error) string {
	if known, ok := errors.AsType[*Error](err); ok {
		return known.Code
	}
	return ""
}
