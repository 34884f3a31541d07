package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"cubby/internal/proto/vmlayout"
	"cubby/internal/storage/image/erofs"
	"cubby/internal/storage/image/tree"
	"cubby/internal/util/durable"
)

const (
	agentsDir = "agents"
	// diskRole makes the binary print the disk vmlayout.Agent. Saved memory refers to
	// that disk's blocks, and only the same binary is sure to lay them out the same.
	diskRole = "microvm-agent-disk"
)

// BootDir returns where the runtime's folder keeps the guest kernel and its ramdisk, once they are fetched.
func BootDir(dir string) string { return filepath.Join(dir, "boot") }

func unpackBootFiles(modules, dir string) error {
	file, err := os.Open(modules)
	if err != nil {
		return err
	}
	defer file.Close()
	files, err := erofs.Read(file)
	if err := errors.Join(err, os.MkdirAll(dir, 0o700), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	for _, name := range []string{vmlayout.KernelFile, vmlayout.RamdiskFile} {
		node := files.Find(name)
		if !node.IsRegular() {
			return fmt.Errorf("%s has no file %s", modules, name)
		}
		content := make([]byte, node.Size())
		if _, err := io.ReadFull(node.Reader(), content); err != nil {
			return err
		}
		if err := errors.Join(durable.WriteFile(dir+name, content), os.Chmod(dir+name, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

// agentDisk returns the path of the disk that holds a Cubby binary. Both are named by the binary's digest.
func (r *Runtime) agentDisk(ctx context.Context, binary string) (string, error) {
	path := filepath.Join(r.Dir, agentsDir, filepath.Base(binary))
	return path, r.once(ctx, path, func(ctx context.Context) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		temp, err := os.CreateTemp(filepath.Dir(path), "temp-")
		if err != nil {
			return err
		}
		defer os.Remove(temp.Name())
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, binary, diskRole)
		cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, temp, &stderr
		if err := errors.Join(cmd.Run(), temp.Close()); err != nil {
			return fmt.Errorf("making the agent's disk (%w): %s", err, stderr.String())
		}
		return os.Rename(temp.Name(), path)
	})
}

// RunIfAsked runs diskRole and exits, if the process's arguments name it.
func RunIfAsked() {
	if len(os.Args) != 2 || os.Args[1] != diskRole {
		return
	}
	if err := writeAgentDisk(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func writeAgentDisk(output io.Writer) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	size, err := self.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	files, binary := tree.New(tree.Dir(0o755)), tree.File(0o755, nil)
	binary.Content = io.NewSectionReader(self, 0, size)
	if err := files.Put(vmlayout.AgentFile, binary); err != nil {
		return err
	}
	return erofs.Write(context.Background(), output, files)
}
