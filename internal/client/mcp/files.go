package mcp

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"cubby/internal/client"
)

type pathInput struct {
	target
	Path string `json:"path" jsonschema:"Absolute, or relative to /home/user"`
}

func typeOf(entry *client.Entry) string {
	switch {
	case entry.GetIsSymlink():
		return "symlink"
	case client.IsDir(entry):
		return "dir"
	}
	return "file"
}

type listDirInput struct {
	target
	Path   string `json:"path,omitempty" default:"/home/user"`
	Offset int    `json:"offset,omitempty" jsonschema:"How many entries to skip"`
}

type listed struct {
	Name string `json:"name"`
	Type string `json:"type" jsonschema:"file or dir; a link counts as what it leads to"`
}

type listing struct {
	Entries []listed `json:"entries"`
	pagination
}

func (l listing) text() string {
	rows := make([]string, len(l.Entries))
	for i, entry := range l.Entries {
		rows[i] = "[" + strings.ToUpper(entry.Type) + "] " + oneLine(entry.Name)
	}
	return strings.Join(rows, "\n") + l.notice()
}

// oneLine keeps a name from passing for two rows of a list.
var oneLine = strings.NewReplacer("\n", `\n`, "\r", `\r`).Replace

func listDir(ctx context.Context, sandbox *client.Sandbox, in listDirInput) (out listing, err error) {
	entries, err := sandbox.ListDir(ctx, in.Path, 1)
	out.Entries, out.pagination = page(entries, in.Offset, func(entry *client.Entry) listed {
		if client.IsDir(entry) {
			return listed{entry.GetName(), "dir"}
		}
		return listed{entry.GetName(), "file"}
	})
	return out, err
}

func makeDir(ctx context.Context, sandbox *client.Sandbox, in pathInput) (confirmation, error) {
	err := sandbox.MakeDir(ctx, in.Path)
	if client.Status(err) == http.StatusConflict {
		_, err = sandbox.Stat(ctx, in.Path) // The conflict may also be with a pause.
	}
	return confirm("Directory created: %s", in.Path), err
}

func remove(ctx context.Context, sandbox *client.Sandbox, in pathInput) (confirmation, error) {
	if _, err := sandbox.Stat(ctx, in.Path); err != nil {
		return confirmation{}, err
	}
	return confirm("Removed: %s", in.Path), sandbox.Remove(ctx, in.Path)
}

type fileInfo struct {
	Name          string            `json:"name"`
	Type          string            `json:"type" jsonschema:"file, dir or symlink"`
	Path          string            `json:"path"`
	Size          int64             `json:"size"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

func statPath(ctx context.Context, sandbox *client.Sandbox, in pathInput) (fileInfo, error) {
	e, err := sandbox.Stat(ctx, in.Path)
	return fileInfo{
		e.GetName(), typeOf(e), e.GetPath(), e.GetSize(), e.GetMode(), e.GetPermissions(), e.GetOwner(), e.GetGroup(),
		e.GetModifiedTime().AsTime(), e.GetSymlinkTarget(), e.GetMetadata(),
	}, err
}

type presence struct {
	Path   string `json:"path"`
	Exists bool   `json:"exists"`
}

func checkPath(ctx context.Context, sandbox *client.Sandbox, in pathInput) (presence, error) {
	_, err := sandbox.Stat(ctx, in.Path)
	if client.IsNotFound(err) {
		return presence{in.Path, false}, nil
	}
	return presence{in.Path, true}, err
}

type renameInput struct {
	target
	OldPath string `json:"oldPath"`
	NewPath string `json:"newPath"`
}

type renamed struct {
	Message string `json:"message"`
	From    string `json:"from"`
	To      string `json:"to"`
	Type    string `json:"type"`
}

func rename(ctx context.Context, sandbox *client.Sandbox, in renameInput) (renamed, error) {
	defer lockFiles(sandbox)()
	entry, err := sandbox.Stat(ctx, in.OldPath)
	if err != nil {
		return renamed{}, err
	}
	if _, err := sandbox.Stat(ctx, in.NewPath); err == nil {
		return renamed{}, fmt.Errorf("%q exists already: remove it first, or choose another name", in.NewPath)
	} else if !client.IsNotFound(err) {
		return renamed{}, err
	}
	return renamed{"Renamed", in.OldPath, in.NewPath, typeOf(entry)}, sandbox.Move(ctx, in.OldPath, in.NewPath)
}
