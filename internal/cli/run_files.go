package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/transfer"
)

// runFiles are the inputs and results of a run.
type runFiles struct {
	putFlags, getFlags []string
	maxSize            megabytes

	inputs, results []*runFile
}

// runFile is one file or directory, on both sides.
type runFile struct {
	local, remote string
	// stale is the modification time of a result that was already there before the command ran.
	stale   time.Time
	fetched bool
}

func (f *runFiles) declare(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.putFlags, "put", nil, "copy this file or directory in first (repeatable)")
	cmd.Flags().StringArrayVar(&f.getFlags, "get", nil, "copy this file or directory out after success (repeatable)")
	maxSizeFlag(cmd, &f.maxSize)
}

// plan works out the local and the remote path of each file.
func (f *runFiles) plan() error {
	if slices.Contains(f.putFlags, "") || slices.Contains(f.getFlags, "") {
		return errors.New("--put and --get need a path, but one is empty")
	}
	for _, local := range f.putFlags {
		input := &runFile{local: local, remote: path.Join(workspace, sharedName(local))}
		if i := slices.IndexFunc(f.inputs, func(other *runFile) bool { return other.remote == input.remote }); i < 0 {
			f.inputs = append(f.inputs, input)
		} else if other := f.inputs[i].local; filepath.Clean(other) != filepath.Clean(local) {
			return fmt.Errorf("--put %s and --put %s would both become %s: rename one, or put their directories",
				other, local, input.remote)
		}
	}
	for _, remote := range f.getFlags {
		result := &runFile{local: sharedName(remote), remote: path.Clean(remote)}
		if !path.IsAbs(remote) {
			result.remote = path.Join(workspace, remote)
		}
		if i := slices.IndexFunc(f.results, func(other *runFile) bool { return other.local == result.local }); i < 0 {
			f.results = append(f.results, result)
		} else if other := f.results[i].remote; other != result.remote {
			return fmt.Errorf("--get %s and --get %s would both become %s: have the command rename one",
				other, remote, result.local)
		}
	}
	return nil
}

func sharedName(name string) string {
	if filepath.IsLocal(name) {
		return filepath.Clean(name)
	}
	return nameInside(name)
}

func (f *runFiles) checkInputs() error {
	for _, input := range f.inputs {
		if _, err := os.Stat(input.local); err != nil {
			return fmt.Errorf("--put %s: %w", input.local, errors.Unwrap(err))
		}
	}
	return nil
}

func (f *runFiles) put(c *invocation, sandbox *client.Sandbox) error {
	for _, input := range f.inputs {
		_, err := copyWithProgress(c, input.local, input.remote, func(progress transfer.Progress) (transfer.Report, error) {
			return transfer.Put(c.ctx, sandbox, input.local, input.remote, progress)
		})
		if err != nil {
			return err
		}
	}
	// An earlier result can come in with a directory, and must not pass for a new one.
	// A file that is put by its own name is there to be edited, or left as it is.
	for _, result := range f.results {
		if slices.ContainsFunc(f.inputs, func(input *runFile) bool { return input.remote == result.remote }) {
			continue
		}
		if entry, err := sandbox.Stat(c.ctx, result.remote); err == nil && !client.IsDir(entry) {
			result.stale = entry.GetModifiedTime().AsTime()
		}
	}
	return nil
}

// get fetches the results, but none unless the command produced them all.
func (f *runFiles) get(c *invocation, sandbox *client.Sandbox) ([]copied, error) {
	fetched := []copied{}
	for _, result := range f.results {
		entry, err := sandbox.Stat(c.ctx, result.remote)
		if client.IsNotFound(err) || (err == nil && entry.GetModifiedTime().AsTime().Equal(result.stale)) {
			return fetched, fmt.Errorf("the command succeeded but did not produce %s, so nothing was fetched", result.remote)
		} else if err != nil {
			return fetched, err
		}
	}
	for _, result := range f.results {
		done, err := getWithProgress(c, sandbox, result.remote, result.local, f.maxSize)
		if err != nil {
			return fetched, err
		}
		result.fetched, fetched = true, append(fetched, done)
	}
	return fetched, nil
}

// setAsideUnfetched keeps what an earlier run left from looking like this run's result.
func (f *runFiles) setAsideUnfetched(c *invocation) {
	for _, result := range f.results {
		if _, err := os.Lstat(result.local); err != nil || result.fetched {
			continue
		}
		isInput := slices.ContainsFunc(f.inputs, func(input *runFile) bool { return overlap(input.local, result.local) })
		if result.local == "." || isInput {
			c.notice("%s is not this run's result; it stays because it is an input too", result.local)
		} else if aside, err := setAside(result.local); err != nil {
			c.notice("%s is not this run's result, and could not be moved aside: %v", result.local, err)
		} else {
			c.notice("%s is not this run's result; moved it to %s", result.local, aside)
		}
	}
}

// setAside renames to the first free name of NAME.previous, NAME.previous.2 and so on.
func setAside(name string) (string, error) {
	aside := name + ".previous"
	for n := 2; ; n++ {
		if _, err := os.Lstat(aside); errors.Is(err, fs.ErrNotExist) {
			return aside, os.Rename(name, aside)
		} else if err != nil {
			return "", err
		}
		aside = fmt.Sprintf("%s.previous.%d", name, n)
	}
}

// overlap reports whether two paths lead to the same place, or one lies within the other.
func overlap(a, b string) bool { return within(a, b) || within(b, a) }

func within(name, dir string) bool {
	target, err := os.Stat(dir)
	if err != nil {
		return false
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		name = resolved
	}
	for name, err = filepath.Abs(name); err == nil; name = filepath.Dir(name) {
		if info, err := os.Stat(name); err == nil && os.SameFile(info, target) {
			return true
		}
		if name == filepath.Dir(name) {
			break
		}
	}
	return false
}
