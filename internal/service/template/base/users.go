package base

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"

	"cubby/internal/storage/image/tree"
)

const firstID = 1000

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
			uid = e.freeID("/etc/passwd")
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
		gid, _ = parseID(e.ensureGroup(group))
	}
	e.ensureUser(name, uid, fmt.Sprint(gid))
	Owner{UID: uid, GID: gid}.own(e.folder("/home/"+name, 0o755))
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

func (o Owner) own(node *tree.Node) { node.UID, node.GID = o.UID, o.GID }

// ownFolders lets the account add and replace files anywhere under dir.
func (o Owner) ownFolders(dir *tree.Node) {
	o.own(dir)
	for _, child := range dir.Children {
		if child.IsDir() {
			o.ownFolders(child)
		}
	}
}

// ensureAccounts adds root and User unless the image has them. A new User gets
// the first free ids from 1000 up: images such as Ubuntu's have taken that one.
func (e *editor) ensureAccounts() Owner {
	e.ensureRecord("/etc/group", "root", "x:0:")
	e.ensureRecord("/etc/passwd", "root", "x:0:0:root:/root:/bin/bash")
	user := e.ensureUser(User, e.freeID("/etc/passwd"), e.ensureGroup(User))
	if e.files.Find("/etc/gshadow") != nil {
		e.ensureRecord("/etc/gshadow", User, "*::")
	}

	uid, uidErr := strconv.ParseUint(field(user, 2), 10, 32)
	gid, gidErr := strconv.ParseUint(field(user, 3), 10, 32)
	home := field(user, 5)
	if uidErr != nil || gidErr != nil || !path.IsAbs(home) {
		e.fail(fmt.Errorf("the line for %q in /etc/passwd needs numeric ids and an absolute home directory", User))
		return Owner{Home: defaultHome}
	}
	return Owner{UID: uint32(uid), GID: uint32(gid), Home: home}
}

// ensureGroup returns a group's id, as /etc/group spells it.
func (e *editor) ensureGroup(name string) string {
	return field(e.ensureRecord("/etc/group", name, fmt.Sprintf("x:%d:", e.freeID("/etc/group"))), 2)
}

// ensureUser returns a user's line in /etc/passwd.
func (e *editor) ensureUser(name string, uid uint32, gid string) string {
	record := e.ensureRecord("/etc/passwd", name, fmt.Sprintf("x:%d:%s::/home/%s:/bin/bash", uid, gid, name))
	if e.files.Find("/etc/shadow") != nil {
		e.ensureRecord("/etc/shadow", name, "*:::::::")
	}
	return record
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

func (e *editor) freeID(file string) uint32 {
	taken := map[string]bool{}
	for line := range strings.Lines(string(e.read(file))) {
		taken[field(line, 2)] = true
	}
	id := firstID
	for taken[strconv.Itoa(id)] {
		id++
	}
	return uint32(id)
}

func field(record string, index int) string {
	if fields := strings.SplitN(strings.TrimSpace(record), ":", index+2); index < len(fields) {
		return fields[index]
	}
	return ""
}
