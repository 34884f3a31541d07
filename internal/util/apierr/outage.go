package apierr

import (
	"context"
	"errors"
	"time"

	"cubby/internal/util/wait"
)

// IsOutage reports whether an error is one that passes by itself, such as a database that restarts.
func IsOutage(err error) bool {
	marked, ok := errors.AsType[*Error](err)
	return ok && marked.Kind == Unavailable && marked.RetryAfter > 0
}

// RetryOutages repeats work, at least once, for as long as an outage makes it fail and ctx lasts.
func RetryOutages(ctx context.Context, work func() error) error {
	return wait.Retry(ctx, wait.Backoff{Min: time.Second}, IsOutage, work)
}
