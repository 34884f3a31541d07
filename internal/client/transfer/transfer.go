// Package transfer copies files and directories between this machine and a sandbox.
// A directory travels as a tar stream. Whatever a sandbox sends is untrusted.
package transfer

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"cubby/internal/client"
)

// Report counts what a transfer copied.
type Report struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
	// Skipped holds what was left out of a directory. The names may be untrusted.
	Skipped []Skip `json:"skipped,omitempty"`
}

type Skip struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

const notAFile = "it is no file, directory or link"

// Progress is called with the number of bytes that are done. A total of 0 is unknown.
type Progress func(done, total int64)

// meter counts the bytes of files as they pass.
type meter struct {
	Report
	total    int64
	progress Progress
}

func (m *meter) Write(p []byte) (int, error) {
	m.Bytes += int64(len(p))
	if m.progress != nil {
		m.progress(m.Bytes, m.total)
	}
	return len(p), nil
}

// runTar runs tar in a directory of the sandbox. Its shell reads no profile, whose output would spoil the stream.
func runTar(ctx context.Context, sandbox *client.Sandbox, dir, flags string, stdin io.Reader, stdout io.Writer) error {
	var stderr head
	command := client.Command{Program: "/bin/bash", Args: []string{"-c", "exec tar " + flags}, Dir: dir}
	exit, err := sandbox.Exec(ctx, command, client.ExecOptions{Stdin: stdin, Stdout: stdout, Stderr: &stderr})
	if err == nil && exit.Code != 0 {
		return fmt.Errorf("the sandbox's tar, which copies directories, failed (%s):\n%s", exit.Reason, bytes.TrimSpace(stderr))
	}
	return err
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 2048-len(*h))]...)
	return len(p), nil
}
