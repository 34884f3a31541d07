package gvisor

import (
	"context"
	"os"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// StartRequest boots a machine, or restores it from the folder Memory.
type StartRequest struct {
	Size   model.Size `json:"size"`
	Memory string     `json:"memory,omitempty"`
	// AwaitCheck has the driver leave Memory alone until a byte arrives on CheckedFD.
	AwaitCheck bool `json:"awaitCheck,omitempty"`
}

// CheckedFD ends without a byte if the memory is damaged, or the server has died.
const CheckedFD = PassedFD + 1

func (m *machine) launch(ctx context.Context, spec runtime.Options, guestNet *os.File) error {
	nothing, err := hostenv.NewConsole(0)
	if err != nil {
		return err
	}
	defer nothing.Close()
	cmd := m.driver(VerbStart, StartRequest{Size: spec.Size, Memory: spec.Memory, AwaitCheck: spec.Memory != ""})
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nothing, nothing, m.Console
	cmd.ExtraFiles = []*os.File{guestNet}
	if spec.Memory != "" {
		checked, err := signalCheck(spec.AwaitChecked)
		if err != nil {
			return err
		}
		defer checked.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, checked)
	}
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

// signalCheck gives the driver's CheckedFD.
func signalCheck(await func() error) (*os.File, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer writer.Close()
		if await() == nil {
			_, _ = writer.Write([]byte{1}) // A driver that has gone has said why.
		}
	}()
	return reader, nil
}
