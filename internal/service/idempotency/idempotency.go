// Package idempotency holds the rule for a request that reuses an Idempotency-Key.
// Sandboxes and tasks each store their keys with what the first request made.
package idempotency

import "cubby/internal/util/apierr"

// First describes the first request with a key.
type First struct {
	RequestHash string
	// Finished is false while the request is in progress.
	Finished bool
}

// CheckRepeat returns nil if a request with that hash should get the first request's result.
func CheckRepeat(first First, requestHash string) error {
	switch {
	case first.RequestHash != requestHash:
		return apierr.New(apierr.Conflict, "this Idempotency-Key was used with a different request").
			WithCode("idempotency_request_mismatch")
	case !first.Finished:
		return apierr.New(apierr.Conflict, "the first request with this Idempotency-Key is still under way; try again shortly").
			WithCode("idempotency_in_progress")
	}
	return nil
}
