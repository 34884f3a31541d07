package sandbox

import "cubby/internal/util/apierr"

// IsPaused tells the refusal of a sandbox that is paused from any other conflict.
// It goes by the text, since a node of an earlier release gives that refusal no code.
func IsPaused(err error, id string) bool {
	return apierr.Is(err, apierr.Conflict) && err.Error() == errPaused(id).Error()
}
