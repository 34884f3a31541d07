package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"google.golang.org/protobuf/types/known/timestamppb"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/users"
	"cubby/internal/proto/filesystempb"
)

// describe returns the entry for a path. A symlink has its target's type and mode.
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
	// A timestamp that JSON cannot represent would fail the whole response.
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

// typeOf reports pipes, sockets and devices as files, since the SDKs drop entries that have no type.
func typeOf(mode fs.FileMode) filesystempb.FileType {
	switch {
	case mode.IsDir():
		return filesystempb.FileType_FILE_TYPE_DIRECTORY
	case mode&fs.ModeSymlink != 0:
		return filesystempb.FileType_FILE_TYPE_SYMLINK
	}
	return filesystempb.FileType_FILE_TYPE_FILE
}

// makeDirs creates a directory and its parents for an owner, and reports whether the directory is new.
func makeDirs(path string, owner users.User) (bool, error) {
	if info, err := os.Stat(path); err == nil {
		return false, errUnlessDir(path, info)
	}
	if parent := filepath.Dir(path); parent != path {
		if _, err := makeDirs(parent, owner); err != nil {
			return false, err
		}
	}
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrExist) {
		// Another request has just created the directory, or the path is a dangling symlink.
		info, err := os.Stat(path)
		if err != nil {
			return false, rpc.Invalid("%q is a link that leads to no directory", path)
		}
		return false, errUnlessDir(path, info)
	}
	if err != nil {
		return false, err
	}
	return true, os.Lchown(path, int(owner.UID), int(owner.GID))
}

func errUnlessDir(path string, info fs.FileInfo) error {
	if info.IsDir() {
		return nil
	}
	return rpc.Invalid("%q exists and is not a directory", path)
}
