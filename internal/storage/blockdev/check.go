package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var ErrDamaged = errors.New("its file system is damaged")

// Check runs e2fsck, which changes nothing, on a file system that is not mounted. It sees no damage to files' contents.
func Check(ctx context.Context, path string) error {
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	formatter, err := findFormatter()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(formatter), "e2fsck"), "-f", "-n", path)
	cmd.Env = []string{"LC_ALL=C"}
	output, err := cmd.CombinedOutput()
	printed := string(output)
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case !exited || exit.ExitCode() < 0:
		return err
	case strings.Contains(printed, "skipping journal recovery") || strings.Contains(strings.ToLower(printed), "orphan"):
		// Until its journal is replayed, a sound file system looks damaged too.
		return errors.New("it was not unmounted, as after a power cut or a restore; its next use completes it")
	}
	return fmt.Errorf("%w: e2fsck says: %.300s", ErrDamaged, firstProblem(printed))
}

func firstProblem(printed string) string {
	for line := range strings.Lines(printed) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "e2fsck 1") && !strings.HasPrefix(line, "Pass ") {
			return line
		}
	}
	return "nothing"
}
