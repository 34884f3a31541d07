// Package idempotency holds the rule for a request that reuses an Idempotency-Key.
// Sandboxes and tasks each store their keys with what the first request made.
package idempotency

import "cubby/internal/util/apierr"

// CheckRepeat returns nil if a request should get the result of the first one, which may not have finished yet.
func CheckRepeat(firstHash, requestHash string, finished bool) error {
	switch {
	case firstHash != requestHash:
		return apierr.New(apierr.Conflict, "this Idempotency-Key was used with a different request").
			WithCode("idempotency_request_mismatch")
	case !finished:
		return apierr.New(apierr.Conflict, "the first request with this Idempotency-Key is still under way; try again shortly").
			WithCode("idempotency_in_progress")
	}
	return nil
}
