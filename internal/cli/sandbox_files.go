package cli

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/transfer"
	"cubby/internal/proto/filesystempb"
)

const (
	// standardStream, as a local path, means standard input or output.
	standardStream = "-"
	remoteHome     = "~"
)

const copyHelp = `As with cp, the copy goes inside a destination that is a directory or ends in "/",
and DIR/. copies a directory's contents. Directories are merged; executable bits
and links are kept. A relative path in the sandbox starts at the user's home.`

func filesCommand() *cobra.Command {
	return group("files", "Copy and list a sandbox's files", putCommand(), getCommand(), lsCommand())
}

func maxSizeFlag(cmd *cobra.Command, size *megabytes) {
	*size = 20 << 10
	cmd.Flags().Var(size, "max-size", "refuse a download beyond this size")
}

// nameInside returns the name of a copy of source inside a directory; "." stands for the directory itself.
func nameInside(source string) string {
	if name := path.Base(source); name != ".." && name != "/" && path.Clean(source) != remoteHome {
		return name
	}
	return "."
}

func showCopied(c *invocation, done copied) error {
	return c.show(done, row(fmt.Sprintf("%s: %s, %s", done.To, english.Plural(done.Files, "file", ""), formatBytes(done.Bytes))))
}

func putCommand() *cobra.Command {
	var user string
	cmd := &cobra.Command{
		Use: "put ID LOCAL [REMOTE]", Short: "Copy a file or directory into a sandbox",
		Long: "Copy a file or directory into a sandbox. A LOCAL of - is standard input.\n\n" + copyHelp,
		Example: `  cubby sandbox files put $id input.csv /workspace
  cubby sandbox files put $id ./project/. /workspace`,
		RunE: withClient(func(c *invocation) error {
			local, remote := c.args[1], c.argumentOr(2, remoteHome)
			sandbox, err := attach(c, c.args[0], user)
			if err != nil {
				return err
			}
			entry, err := sandbox.Stat(c.ctx, remote)
			if err != nil && !client.IsNotFound(err) {
				return err
			}
			if client.IsDir(entry) || strings.HasSuffix(remote, "/") {
				if local == standardStream {
					return fmt.Errorf("%s is a directory: name the file that standard input should become", remote)
				}
				remote = path.Join(remote, nameInside(local))
			}
			result, err := copyWithProgress(c, local, remote, func(progress transfer.Progress) (transfer.Report, error) {
				if local == standardStream {
					return transfer.PutStream(c.ctx, sandbox, c.InOrStdin(), remote, progress)
				}
				return transfer.Put(c.ctx, sandbox, local, remote, progress)
			})
			if err != nil {
				return err
			}
			return showCopied(c, result)
		}),
	}
	userFlag(cmd, &user)
	return cmd
}

func getCommand() *cobra.Command {
	var user string
	var maxSize megabytes
	cmd := &cobra.Command{
		Use: "get ID REMOTE [LOCAL]", Short: "Copy a file or directory out of a sandbox",
		Long: "Copy a file or directory out of a sandbox. A LOCAL of - is standard output.\n\n" + copyHelp + `

A local file is replaced only by a complete one. Setuid bits are dropped; devices
and links that lead out of the directory are left out, with a warning.`,
		Example: `  cubby sandbox files get $id /workspace/dist
  cubby sandbox files get $id /workspace/report.json - | jq .`,
		RunE: withClient(func(c *invocation) error {
			remote, local := c.args[1], c.argumentOr(2, ".")
			if local == standardStream && c.wantJSON() {
				return errors.New("standard output cannot hold both the file and JSON: name a local file, or drop --json")
			}
			sandbox, err := attach(c, c.args[0], user)
			if err != nil {
				return err
			}
			if local == standardStream {
				return transfer.GetStream(c.ctx, sandbox, remote, c.OutOrStdout(), maxSize.bytes())
			}
			if info, err := os.Stat(local); (err == nil && info.IsDir()) || strings.HasSuffix(local, "/") {
				local = filepath.Join(local, nameInside(remote))
			}
			result, err := getWithProgress(c, sandbox, remote, local, maxSize)
			if err != nil {
				return err
			}
			return showCopied(c, result)
		}),
	}
	userFlag(cmd, &user)
	maxSizeFlag(cmd, &maxSize)
	return cmd
}

// listed is what --json prints of one file.
type listed struct {
	Name        string            `json:"name"`
	Path        string            `json:"path"`
	Type        string            `json:"type"`
	Size        int64             `json:"size"`
	Permissions string            `json:"permissions"`
	Owner       string            `json:"owner"`
	Group       string            `json:"group"`
	ModifiedAt  time.Time         `json:"modifiedAt"`
	Target      string            `json:"target,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
}

func listedOf(e *client.Entry) listed {
	kind := "other"
	switch {
	case e.GetIsSymlink():
		kind = "symlink"
	case client.IsDir(e):
		kind = "dir"
	case e.GetType() == filesystempb.FileType_FILE_TYPE_FILE:
		kind = "file"
	}
	return listed{
		Name: e.GetName(), Path: e.GetPath(), Type: kind, Size: e.GetSize(), Permissions: e.GetPermissions(), Owner: e.GetOwner(),
		Group: e.GetGroup(), ModifiedAt: e.GetModifiedTime().AsTime(), Target: e.GetSymlinkTarget(), Metadata: e.GetMetadata(),
	}
}

func lsCommand() *cobra.Command {
	var user string
	depth := count(1)
	cmd := &cobra.Command{
		Use: "ls ID [PATH]", Aliases: []string{"list"}, Short: "List a directory of a sandbox (default: the user's home)",
		Example: "  cubby sandbox files ls $id /workspace --depth 3",
		RunE: withClient(func(c *invocation) error {
			sandbox, err := attach(c, c.args[0], user)
			if err != nil {
				return err
			}
			remote := c.argumentOr(1, remoteHome)
			top, err := sandbox.Stat(c.ctx, remote)
			entries := []*client.Entry{top}
			if client.IsDir(top) {
				entries, err = sandbox.ListDir(c.ctx, remote, uint32(min(depth, 4096)))
			}
			if err != nil {
				return err
			}
			files, rows := make([]listed, len(entries)), make([][]string, len(entries))
			for i, entry := range entries {
				f := listedOf(entry)
				name := strings.TrimPrefix(f.Path, strings.TrimSuffix(top.GetPath(), "/")+"/")
				switch f.Type {
				case "dir":
					name += "/"
				case "symlink":
					name += " -> " + f.Target
				}
				files[i], rows[i] = f, row(f.Permissions, f.Owner, formatBytes(f.Size), formatTime(f.ModifiedAt), name)
			}
			return c.show(files, rows...)
		}),
	}
	userFlag(cmd, &user)
	cmd.Flags().Var(&depth, "depth", "how many levels to list")
	return cmd
}
