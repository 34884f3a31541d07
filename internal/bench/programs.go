package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"cubby/internal/client"
)

// copyPrograms makes a root on the host in which some of a sandbox's programs run as they do inside.
func copyPrograms(ctx context.Context, from *client.Sandbox, dir string, programs ...string) error {
	const list = `ls -d %s /etc/{passwd,profile,ld.so.cache} $(ldd %[1]s | grep -o '/[^ :]*') | sort -u`
	listing, err := from.Output(ctx, client.Shell(fmt.Sprintf(list, strings.Join(programs, " "))))
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for path := range strings.FieldsSeq(listing) {
		body, err := from.Download(ctx, path)
		if err != nil {
			return err
		}
		content, err := io.ReadAll(io.LimitReader(body, 64<<20))
		body.Close()
		if err := errors.Join(err, root.MkdirAll("."+filepath.Dir(path), 0o755)); err != nil {
			return err
		}
		if err := root.WriteFile("."+path, content, 0o755); err != nil {
			return err
		}
	}
	return nil
}
