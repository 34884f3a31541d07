package microvm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/storage/blockdev"
)

// Names beside configFile in a folder of saved memory.
const (
	stateFile      = "state"
	packedDiskFile = "disk.packed"
)

// freezeTimeout covers writing out all that the guest has cached.
const freezeTimeout = 5 * time.Minute

func (m *machine) Save(ctx context.Context, target model.SaveTarget) (func(), error) {
	if target.Memory != "" && m.HasShares() {
		return nil, errSharesNeedBoot
	}
	begun := false
	err := m.unlessStalled(ctx, func(ctx context.Context) error {
		select {
		case m.saving <- struct{}{}:
			begun = true
			return m.save(ctx, target)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err != nil {
		if begun {
			m.resume()
		}
		return nil, err
	}
	return sync.OnceFunc(m.resume), nil
}

func (m *machine) save(ctx context.Context, target model.SaveTarget) error {
	freezing, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	if _, err := m.rpc.Freeze(freezing, &controlpb.FreezeRequest{}); err != nil {
		return fmt.Errorf("its agent did not stop its commands: %.500s", err)
	}
	if target.Files != nil {
		if err := m.saveFiles(ctx, target.Files); err != nil {
			return err
		}
	}
	return m.control(ctx, func(control vmm.Control) error {
		if err := control.Stop(); err != nil {
			return err
		}
		// A stalled machine must not be saved: the stall watcher would continue it.
		if stalled, err := control.IsStalled(); err != nil || stalled {
			return cmp.Or(err, errStalled)
		}
		if err := m.queryLostWrites(control); err != nil || target.Memory == "" {
			return err
		}
		return m.saveMemory(control, target.Memory)
	})
}

func (m *machine) saveFiles(ctx context.Context, output io.Writer) error {
	chunks, err := m.rpc.SaveFiles(ctx, &controlpb.SaveFilesRequest{MaxBytes: m.MaxFileBytes()})
	if err != nil {
		return err
	}
	defer chunks.Close()
	// An entry's header takes less than its share of the disk.
	bounded := &boundedWriter{output, m.MaxFileBytes() + m.Size.DiskBytes()}
	for chunks.Receive() {
		if _, err := bounded.Write(chunks.Msg().GetChunk()); err != nil {
			return err
		}
	}
	if rpcErr, ok := errors.AsType[*connect.Error](chunks.Err()); ok {
		return fmt.Errorf("%.1500s", rpcErr.Message())
	}
	return chunks.Err()
}

func (m *machine) saveMemory(control vmm.Control, dir string) error {
	disk, err := os.Open(m.Path(diskFile))
	if err != nil {
		return err
	}
	defer disk.Close()
	for name, write := range map[string]func(io.Writer) error{
		configFile:     func(file io.Writer) error { return json.NewEncoder(file).Encode(m.config) },
		packedDiskFile: func(file io.Writer) error { return blockdev.Pack(file, disk) },
		stateFile: func(file io.Writer) error {
			return control.Save(&boundedWriter{file, 2 * int64(guestMemoryMB(m.Size)) << 20})
		},
	} {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err := errors.Join(write(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// boundedWriter keeps a hostile machine from filling the host's disk.
type boundedWriter struct {
	output io.Writer
	left   int64
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	w.left -= int64(len(data))
	if w.left < 0 {
		return 0, errors.New("the machine sent more than it can hold")
	}
	return w.output.Write(data)
}
