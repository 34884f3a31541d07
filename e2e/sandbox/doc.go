// Package sandbox tests a sandbox's lifecycle: create, pause, resume, standby, rollback and recovery after a restart.
package sandbox
