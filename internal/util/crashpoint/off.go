//go:build !soak

// Package crashpoint marks the steps between which a crash must lose nothing.
// Only the soak's build, with the tag soak, can be made to crash at them.
package crashpoint

// Reach marks that an operation has passed a step.
func Reach(change, step string) {}
