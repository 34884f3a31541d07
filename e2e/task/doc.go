// Package task tests tasks and one-call execution, with their sessions.
package task
