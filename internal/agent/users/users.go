// Package users reads a sandbox's accounts from its own passwd and group
// files, and notices when they change.
package users

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// User is an account that commands run as and files belong to.
type User struct {
	Name     string
	Home     string
	UID, GID uint32
	// Groups holds GID and every supplementary group.
	Groups []uint32
}

// Database caches the accounts of one etc directory.
type Database struct {
	passwdPath, groupPath string

	mu       sync.Mutex
	versions [2]version
	accounts *Accounts
}

// version changes whenever its file does. It is zero for a missing file.
type version struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// Open returns the database in etcDir. Nothing is read until it is needed.
func Open(etcDir string) *Database {
	return &Database{passwdPath: filepath.Join(etcDir, "passwd"), groupPath: filepath.Join(etcDir, "group")}
}

// Current returns the accounts, and rereads the files if they have changed.
func (d *Database) Current() (*Accounts, error) {
	versions := [2]version{versionOf(d.passwdPath), versionOf(d.groupPath)}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.accounts != nil && versions == d.versions {
		return d.accounts, nil
	}
	passwd, passwdErr := readIfPresent(d.passwdPath)
	group, groupErr := readIfPresent(d.groupPath)
	if err := cmp.Or(passwdErr, groupErr); err != nil {
		return nil, err
	}
	d.accounts, d.versions = parse(passwd, group), versions
	return d.accounts, nil
}

func versionOf(path string) version {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return version{}
	}
	return version{inode: stat.Ino, size: stat.Size, changed: stat.Ctim}
}

func readIfPresent(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// Accounts is an immutable view of the users and groups.
type Accounts struct {
	byName      map[string]User
	userNames   map[uint32]string
	groupNames  map[uint32]string
	memberships map[string][]uint32
}

// Lookup finds a user by name or, failing that, by number.
func (a *Accounts) Lookup(name string) (User, error) {
	user, ok := a.byName[name]
	if uid, isNumber := parseID(name); !ok && isNumber {
		user, ok = a.byName[a.userNames[uid]]
	}
	if !ok {
		return User{}, fmt.Errorf("no such user: %q is not in the sandbox's /etc/passwd", name)
	}
	user.Groups = append([]uint32{user.GID}, a.memberships[user.Name]...)
	slices.Sort(user.Groups)
	user.Groups = slices.Compact(user.Groups)
	return user, nil
}

// UserName returns the name for uid, or the number if it has none.
func (a *Accounts) UserName(uid uint32) string { return nameOrNumber(a.userNames, uid) }

// GroupName returns the name for gid, or the number if it has none.
func (a *Accounts) GroupName(gid uint32) string { return nameOrNumber(a.groupNames, gid) }

func nameOrNumber(names map[uint32]string, id uint32) string {
	if name, ok := names[id]; ok {
		return name
	}
	return strconv.FormatUint(uint64(id), 10)
}
