package apierr

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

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
