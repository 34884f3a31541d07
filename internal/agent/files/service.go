// Package files serves the sandbox's files to the E2B SDKs: the Filesystem RPCs, uploads and downloads. It acts as
// root; the acting user decides only where relative paths start and who owns new files.
package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/proto/filesystempb"
)

// maxListed bounds a listing, which is built in memory.
const maxListed = 100_000

// Service implements filesystem.Filesystem and the /files routes.
type Service struct {
	settings *settings.Store
	// watching counts both streamed and polled watchers.
	watching atomic.Int32

	// polled maps an id to its *watcher.
	polled sync.Map
}

func NewService(store *settings.Store) *Service {
	return &Service{settings: store}
}

func (s *Service) resolve(ctx context.Context, path string) (settings.Actor, string, error) {
	actor, err := s.settings.ActorOf(ctx)
	if err != nil {
		return actor, "", err
	}
	return actor, actor.Resolve(path), nil
}

func (s *Service) Stat(ctx context.Context, req *filesystempb.StatRequest) (*filesystempb.StatResponse, error) {
	actor, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	entry, err := describe(path, actor.Accounts)
	return &filesystempb.StatResponse{Entry: entry}, withCode(err)
}

// MakeDir creates a directory and its parents.
func (s *Service) MakeDir(ctx context.Context, req *filesystempb.MakeDirRequest) (*filesystempb.MakeDirResponse, error) {
	actor, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	made, err := makeDirs(path, actor.User)
	if err != nil {
		return nil, withCode(err)
	}
	if !made {
		return nil, rpc.Errorf(connect.CodeAlreadyExists, "directory %q already exists", path)
	}
	entry, err := describe(path, actor.Accounts)
	return &filesystempb.MakeDirResponse{Entry: entry}, withCode(err)
}

// Move renames a path, and creates the destination's parents.
func (s *Service) Move(ctx context.Context, req *filesystempb.MoveRequest) (*filesystempb.MoveResponse, error) {
	if req.GetSource() == "" || req.GetDestination() == "" {
		return nil, rpc.Invalid("name both the source and the destination")
	}
	actor, source, err := s.resolve(ctx, req.GetSource())
	if err != nil {
		return nil, err
	}
	destination := actor.Resolve(req.GetDestination())
	if _, err := os.Lstat(source); err != nil {
		return nil, withCode(err)
	}
	if _, err := makeDirs(filepath.Dir(destination), actor.User); err != nil {
		return nil, withCode(err)
	}
	switch err := os.Rename(source, destination); {
	case errors.Is(err, unix.EXDEV):
		return nil, rpc.Invalid("%q cannot be renamed to %q, which takes a copy: run mv instead", source, destination)
	case errors.Is(err, unix.ENOTDIR):
		return nil, rpc.Invalid("the directory %q cannot replace the file %q", source, destination)
	case err != nil:
		return nil, withCode(err)
	}
	entry, err := describe(destination, actor.Accounts)
	return &filesystempb.MoveResponse{Entry: entry}, withCode(err)
}

// Remove deletes a path recursively. A missing path is not an error.
func (s *Service) Remove(ctx context.Context, req *filesystempb.RemoveRequest) (*filesystempb.RemoveResponse, error) {
	// Elsewhere the empty path means the working directory, which a caller's unset variable must not delete.
	if req.GetPath() == "" {
		return nil, rpc.Invalid("name the path to remove")
	}
	_, path, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if err := os.RemoveAll(path); err != nil && !errors.Is(err, unix.ENOTDIR) {
		return nil, withCode(err)
	}
	return &filesystempb.RemoveResponse{}, nil
}

// ListDir lists a directory depth first, in lexical order, without following symlinks.
func (s *Service) ListDir(ctx context.Context, req *filesystempb.ListDirRequest) (*filesystempb.ListDirResponse, error) {
	actor, root, err := s.resolve(ctx, req.GetPath())
	if err != nil {
		return nil, err
	}
	if err := requireDir(root); err != nil {
		return nil, err
	}
	list := &filesystempb.ListDirResponse{}
	var visit func(dir string, depth uint32) error
	visit = func(dir string, depth uint32) error {
		children, err := os.ReadDir(dir)
		if err != nil {
			return err
		}
		if len(list.GetEntries())+len(children) > maxListed {
			return rpc.Errorf(connect.CodeResourceExhausted,
				"%q holds more than %d entries: list a smaller depth or directory", root, maxListed)
		}
		for _, child := range children {
			path := filepath.Join(dir, child.Name())
			entry, err := describe(path, actor.Accounts)
			if err == nil {
				list.Entries = append(list.Entries, entry)
				if child.IsDir() && depth > 1 {
					err = visit(path, depth-1)
				}
			}
			// A running program may delete files during the listing.
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return ctx.Err()
	}
	return list, withCode(visit(root, req.GetDepth()))
}

func requireDir(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return withCode(err)
	}
	if !info.IsDir() {
		return rpc.Invalid("%q is not a directory", path)
	}
	return nil
}
