package base

import (
	"bytes"
	"fmt"
	"path"
	"strconv"
	"strings"

	"cubby/internal/storage/image/tree"
)

const firstID = 1000

// account is the owner of a sandbox's own files.
type account struct {
	uid, gid uint32
	home     string
}

func (a account) own(node *tree.Node) { node.UID, node.GID = a.uid, a.gid }

// ownFolders lets the account add and replace files anywhere under dir.
func (a account) ownFolders(dir *tree.Node) {
	a.own(dir)
	for _, child := range dir.Children {
		if child.IsDir() {
			a.ownFolders(child)
		}
	}
}

// ensureAccounts adds root and User unless the image has them. A new User gets
// the first free ids from 1000 up: images such as Ubuntu's have taken that one.
func (e *editor) ensureAccounts() account {
	e.ensureRecord("/etc/group", "root", "x:0:")
	e.ensureRecord("/etc/passwd", "root", "x:0:0:root:/root:/bin/bash")
	group := e.ensureRecord("/etc/group", User, fmt.Sprintf("x:%d:", e.freeID("/etc/group")))
	user := e.ensureRecord("/etc/passwd", User,
		fmt.Sprintf("x:%d:%s::%s:/bin/bash", e.freeID("/etc/passwd"), field(group, 2), defaultHome))
	if e.files.Find("/etc/shadow") != nil {
		e.ensureRecord("/etc/shadow", User, "*:::::::")
	}
	if e.files.Find("/etc/gshadow") != nil {
		e.ensureRecord("/etc/gshadow", User, "*::")
	}

	uid, uidErr := strconv.ParseUint(field(user, 2), 10, 32)
	gid, gidErr := strconv.ParseUint(field(user, 3), 10, 32)
	home := field(user, 5)
	if uidErr != nil || gidErr != nil || !path.IsAbs(home) {
		e.fail(fmt.Errorf("the line for %q in /etc/passwd needs numeric ids and an absolute home folder", User))
		return account{home: defaultHome}
	}
	return account{uid: uint32(uid), gid: uint32(gid), home: home}
}

// ensureRecord returns the line for name in a file such as /etc/passwd. If
// there is none, it adds one with the given further fields.
func (e *editor) ensureRecord(file, name, rest string) string {
	content := e.read(file)
	for line := range strings.Lines(string(content)) {
		if field(line, 0) == name {
			return line
		}
	}
	if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		content = append(content, '\n')
	}
	record := name + ":" + rest + "\n"
	old := e.files.Find(file)
	updated := e.write(file, 0o644, append(content, record...))
	if old.IsRegular() {
		updated.Mode, updated.UID, updated.GID = old.Mode, old.UID, old.GID
	}
	return record
}

func (e *editor) freeID(file string) int {
	taken := map[string]bool{}
	for line := range strings.Lines(string(e.read(file))) {
		taken[field(line, 2)] = true
	}
	id := firstID
	for taken[strconv.Itoa(id)] {
		id++
	}
	return id
}

func field(record string, index int) string {
	if fields := strings.SplitN(strings.TrimSpace(record), ":", index+2); index < len(fields) {
		return fields[index]
	}
	return ""
}
