package base

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"regexp"
	"slices"

	"cubby/internal/proto/agentapi"
	"cubby/internal/storage/image"
	"cubby/internal/storage/image/tree"
)

const (
	// User is the account that runs commands unless a client names another.
	User = "user"

	defaultHome = "/home/user"
	// What "pip install --user" adds comes last, so that it slows no other lookup.
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" + defaultHome + "/.local/bin"

	// maxEditedBytes bounds a file of the image that is read in order to edit it.
	maxEditedBytes = 16 << 20
)

// ErrNoBash refuses an image in which no client could run a command.
var ErrNoBash = errors.New("the image has no /bin/bash, through which every command runs: " +
	"install bash in it, or choose another image")

// mesgCall is a line of Debian's and Ubuntu's profile for root that starts a process.
var mesgCall = regexp.MustCompile(`(?m)^.*\bmesg n\b.*\n?`)

// Provision gives a root file system what clients assume: User with a home and
// a sudo rule, writable /workspace, /code and /usr/local, a git identity, and a
// silent login shell. It only edits files; nothing in them runs, and no package
// is installed. Doing it twice changes nothing more.
//
// It returns img with User as its user, that user's home as its working folder,
// and PATH and LANG added to its variables where they were missing.
func Provision(files *tree.Tree, img image.Image) (image.Image, error) {
	if bash := files.Find("/bin/bash"); !bash.IsRegular() || bash.Mode&0o111 == 0 {
		return image.Image{}, ErrNoBash
	}
	e := &editor{files: files}
	owner := e.ensureAccounts()
	e.ensureFolders(owner)

	e.write("/etc/profile", 0o644, recipeFile("profile"))
	e.write("/etc/sudoers.d/cubby", 0o440, recipeFile("sudoers"))
	if profile := e.read("/root/.profile"); mesgCall.Match(profile) {
		e.write("/root/.profile", 0o644, mesgCall.ReplaceAll(profile, nil))
	}
	// Ours go first, so that the image's own settings win.
	if ours, theirs := recipeFile("gitconfig"), e.read("/etc/gitconfig"); !bytes.HasPrefix(theirs, ours) {
		e.write("/etc/gitconfig", 0o644, slices.Concat(ours, bytes.TrimPrefix(theirs, byteOrderMark)))
	}
	// Whatever these said was true only of the machine that built the image.
	e.write("/etc/hostname", 0o644, []byte(agentapi.Hostname+"\n"))
	e.write("/etc/hosts", 0o644, []byte("127.0.0.1\tlocalhost "+agentapi.Hostname+"\n::1\tlocalhost\n"))
	e.write("/etc/resolv.conf", 0o644, []byte("nameserver "+agentapi.GatewayIP+"\n"))
	if e.err != nil {
		return image.Image{}, fmt.Errorf("prepare the image for sandboxes: %w", e.err)
	}

	env := map[string]string{"PATH": defaultPath}
	if files.Find("/usr/lib/locale/C.utf8") != nil || files.Find("/usr/lib/locale/C.UTF-8") != nil {
		env["LANG"] = "C.UTF-8"
	}
	maps.Copy(env, img.Env)
	return image.Image{Env: env, User: User, Workdir: owner.Home}, nil
}

func (e *editor) ensureFolders(owner Owner) {
	for _, name := range []string{"/proc", "/sys", "/dev", agentapi.Dir, "/etc/profile.d", "/usr/local/bin"} {
		e.folder(name, 0o755)
	}
	e.folder("/root", 0o700)
	e.folder("/tmp", fs.ModeSticky|0o777)
	for _, name := range []string{owner.Home, "/workspace", "/code"} {
		owner.own(e.folder(name, 0o755))
	}
	owner.ownFolders(e.folder("/usr/local", 0o755))

	if name := owner.Home + "/.bashrc"; e.files.Find(name) == nil {
		owner.own(e.write(name, 0o644, recipeFile("bashrc")))
	}
}

// editor changes a tree, and keeps the first error for its caller to check once.
type editor struct {
	files *tree.Tree
	err   error
}

var byteOrderMark = []byte("\ufeff")

func (e *editor) fail(err error) { e.err = cmp.Or(e.err, err) }

// read returns a file's content, or nothing if there is no such file.
func (e *editor) read(name string) []byte {
	node := e.files.Find(name)
	if !node.IsRegular() {
		return nil
	}
	if node.Size() > maxEditedBytes {
		e.fail(fmt.Errorf("%s is larger than %d MiB", name, maxEditedBytes>>20))
		return nil
	}
	content, err := io.ReadAll(node.Reader())
	e.fail(err)
	return content
}

func (e *editor) write(name string, perm fs.FileMode, content []byte) *tree.Node {
	node := tree.File(perm, content)
	e.fail(e.files.Put(name, node))
	return node
}

// folder returns the folder at name, which it makes if there is none.
func (e *editor) folder(name string, perm fs.FileMode) *tree.Node {
	node := e.files.Find(name)
	if node.IsDir() {
		return node
	}
	if node != nil {
		e.fail(fmt.Errorf("%s is a file, but sandboxes need a directory there", name))
	}
	node = tree.Dir(perm)
	e.fail(e.files.Put(name, node))
	return node
}
