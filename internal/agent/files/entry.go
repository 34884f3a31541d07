package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/users"
	"cubby/internal/proto/filesystempb"
)

// describe returns the entry for a path. A link has its target's type and mode.
func describe(path string, accounts *users.Accounts) (*filesystempb.EntryInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	entry := &filesystempb.EntryInfo{
		Name:        rpc.Text(info.Name()),
		Path:        rpc.Text(path),
		Size:        info.Size(),
		Permissions: info.Mode().String(),
		Owner:       rpc.Text(accounts.UserName(stat.Uid)),
		Group:       rpc.Text(accounts.GroupName(stat.Gid)),
		IsSymlink:   info.Mode()&fs.ModeSymlink != 0,
		Metadata:    readMetadata(path),
	}
	// A time that JSON cannot hold would fail the whole reply.
	if modified := timestamppb.New(info.ModTime()); modified.IsValid() {
		entry.ModifiedTime = modified
	}
	if entry.GetIsSymlink() {
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			target, _ = os.Readlink(path)
		} else if targetInfo, err := os.Stat(target); err == nil {
			info = targetInfo
		}
		entry.SymlinkTarget = new(rpc.Text(target))
	}
	entry.Mode, entry.Type = uint32(info.Mode().Perm()), typeOf(info.Mode())
	return entry, nil
}

// typeOf calls pipes, sockets and devices files, since the SDKs drop entries that have no type.
func typeOf(mode fs.FileMode) filesystempb.FileType {
	switch {
	case mode.IsDir():
		return filesystempb.FileType_FILE_TYPE_DIRECTORY
	case mode&fs.ModeSymlink != 0:
		return filesystempb.FileType_FILE_TYPE_SYMLINK
	}
	return filesystempb.FileType_FILE_TYPE_FILE
}

// makeFolders makes a folder and its parents for an owner, and reports whether the folder is new.
func makeFolders(path string, owner users.User) (bool, error) {
	if info, err := os.Stat(path); err == nil {
		return false, refuseFile(path, info)
	}
	if parent := filepath.Dir(path); parent != path {
		if _, err := makeFolders(parent, owner); err != nil {
			return false, err
		}
	}
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrExist) {
		// Another request has just made it, or it is a link to nowhere.
		info, err := os.Stat(path)
		if err != nil {
			return false, rpc.Errorf(connect.CodeInvalidArgument, "%q is a link that leads to no directory", path)
		}
		return false, refuseFile(path, info)
	}
	if err != nil {
		return false, err
	}
	return true, os.Lchown(path, int(owner.UID), int(owner.GID))
}

func refuseFile(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return nil
	}
	return rpc.Errorf(connect.CodeInvalidArgument, "%q exists and is not a directory", path)
}
