package base

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"cubby/internal/storage/image/tree"
)

func isValidName(name string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	return len(name) <= 32 && strings.IndexAny(name, letters) == 0 && strings.Trim(name, letters+"0123456789.-") == ""
}

// Owner is who files belong to. Name and Home are empty for a number that has no account.
type Owner struct {
	Name, Home string
	UID, GID   uint32
}

// FindOwner looks up "user" or "user:group", each a name or a number, as chown does.
func FindOwner(files *tree.Tree, text string) (Owner, error) {
	e := &editor{files: files}
	user, group, _ := strings.Cut(text, ":")
	record, uid, known := e.findRecord("/etc/passwd", user)
	if !known {
		return Owner{}, fmt.Errorf("the image has no user %.100q", user)
	}
	owner := Owner{Name: field(record, 0), Home: field(record, 5), UID: uid, GID: uid}
	if gid, isNumber := parseID(field(record, 3)); isNumber {
		owner.GID = gid
	}
	if group != "" {
		if _, owner.GID, known = e.findRecord("/etc/group", group); !known {
			return Owner{}, fmt.Errorf("the image has no group %.100q", group)
		}
	}
	return owner, e.err
}

// EnsureUser returns the account that "user" or "user:group" means. One that is
// missing is added, with a home and the right to sudo.
func EnsureUser(files *tree.Tree, text string) (owner Owner, added bool, err error) {
	e := &editor{files: files}
	user, group, _ := strings.Cut(text, ":")
	if record, uid, isNumber := e.findRecord("/etc/passwd", user); record == "" {
		name := user
		if isNumber {
			name = "user" + user
		} else {
			uid = uint32(e.freeID("/etc/passwd"))
		}
		if !isValidName(name) {
			return Owner{}, false, fmt.Errorf("%.100q cannot be the name of a user: use up to 32 letters, digits and _ . -", user)
		}
		e.addUser(name, uid, group)
		added = true
	}
	owner, err = FindOwner(files, text)
	if e.err != nil || err != nil {
		return Owner{}, false, cmp.Or(e.err, err)
	}
	if own, _ := FindOwner(files, user); own.GID != owner.GID {
		return Owner{}, false, fmt.Errorf(
			"commands run with their user's own group, and that of %s is not %.100s: change it with usermod -g", own.Name, group)
	}
	return owner, added, nil
}

func (e *editor) addUser(name string, uid uint32, group string) {
	_, gid, known := e.findRecord("/etc/group", group)
	if !known {
		group = cmp.Or(group, name)
		if !isValidName(group) {
			e.fail(fmt.Errorf("%.100q cannot be the name of a group", group))
		}
		gid, _ = parseID(field(e.ensureRecord("/etc/group", group, fmt.Sprintf("x:%d:", e.freeID("/etc/group"))), 2))
	}
	owner := account{uid: uid, gid: gid, home: "/home/" + name}
	e.ensureRecord("/etc/passwd", name, fmt.Sprintf("x:%d:%d::%s:/bin/bash", uid, gid, owner.home))
	if e.files.Find("/etc/shadow") != nil {
		e.ensureRecord("/etc/shadow", name, "*:::::::")
	}
	owner.own(e.folder(owner.home, 0o755))
	// By number, since sudo reads a name in capitals as an alias and skips a file with a dot.
	e.write(fmt.Sprintf("/etc/sudoers.d/cubby-%d", uid), 0o440, fmt.Appendf(nil, "#%d ALL=(ALL:ALL) NOPASSWD: ALL\n", uid))
}

// findRecord returns the line for a name or number, and its id. A number is known without a line.
func (e *editor) findRecord(file, key string) (record string, id uint32, known bool) {
	number, isNumber := parseID(key)
	for line := range strings.Lines(string(e.read(file))) {
		if id, valid := parseID(field(line, 2)); valid && (isNumber && id == number || key != "" && field(line, 0) == key) {
			return line, id, true
		}
	}
	return "", number, isNumber
}

func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 31)
	return uint32(id), err == nil
}
