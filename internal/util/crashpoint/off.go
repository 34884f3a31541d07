//go:build !soak

// Package crashpoint marks the steps between which a crash must lose nothing.
// Only the soak's build, with the tag soak, can be made to crash at them.
package crashpoint

// Reach says that a change has got past a step.
func Reach(change, step string) {}
