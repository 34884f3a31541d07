package apierr

import (
	"context"
	"errors"
	"time"

	"cubby/internal/util/wait"
)

// IsOutage reports whether an error is transient, such as that of a database that restarts.
func IsOutage(err error) bool {
	marked, ok := errors.AsType[*Error](err)
	return ok && marked.Kind == Unavailable && marked.RetryAfter > 0
}

// RetryOutages calls work at least once, and retries it until it has no transient error or ctx ends.
func RetryOutages(ctx context.Context, work func() error) error {
	return wait.Retry(ctx, wait.Backoff{Min: time.Second}, IsOutage, work)
}
