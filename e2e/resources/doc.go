// Package resources tests limits, and hosts that are short of memory or disk.
// Tests that a busy host would disturb do not call t.Parallel.
package resources
