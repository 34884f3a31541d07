// Package cli tests the cubby command: sandboxes, exec, files and run.
package cli
