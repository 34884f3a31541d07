package gvisor

import (
	"context"
	"os"

	"cubby/internal/runtime"
	"cubby/internal/runtime/berth"
)

// StartRequest boots a machine, or restores it from the folder Memory.
type StartRequest struct {
	Size   runtime.Size `json:"size"`
	Memory string       `json:"memory,omitempty"`
}

func (m *machine) launch(ctx context.Context, spec runtime.Spec, guestNet *os.File) error {
	nothing, err := berth.NewConsole(0)
	if err != nil {
		return err
	}
	defer nothing.Close()
	cmd := m.driver(VerbStart, StartRequest{Size: spec.Size, Memory: spec.Memory})
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nothing, nothing, m.Console
	cmd.ExtraFiles = []*os.File{guestNet}
	if err := m.Cgroup.Start(cmd); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	exit := cmd.Wait()
	switch {
	case exit == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return driverError(m.complaint(), exit)
}
