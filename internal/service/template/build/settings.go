package build

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/image/tree"
)

// reference matches \$, $NAME, ${NAME}, ${NAME:-word} and ${NAME:+word}.
var reference = lazyPattern(`\\\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::([-+])((?:[^{}]|\{[^{}]*\})*))?\}`)

// maxExpandedBytes stops a value that doubles itself long before memory runs out.
const maxExpandedBytes = 1 << 20

// expand replaces the variables in text as a Dockerfile does. It runs nothing.
func (b *builder) expand(ctx context.Context, text string) (_ string, err error) {
	size := 0
	return reference().ReplaceAllStringFunc(text, func(found string) (value string) {
		if found == `\$` || err != nil {
			return "$"
		}
		match := reference().FindStringSubmatch(found)
		value, err = b.variable(ctx, match[1]+match[2])
		if err == nil && (match[3] == "-" && value == "" || match[3] == "+" && value != "") {
			value, err = b.expand(ctx, match[4])
		}
		size += len(value)
		if size > maxExpandedBytes {
			err = fmt.Errorf("its variables come to more than %d bytes", maxExpandedBytes)
		}
		return value
	}), err
}

// variable returns what a command of the current user would see.
func (b *builder) variable(ctx context.Context, name string) (string, error) {
	if value, set := b.env[name]; set || name != "HOME" && name != "USER" {
		return value, nil
	}
	files, err := b.files.tree(ctx)
	if err != nil {
		return "", err
	}
	owner, err := base.FindOwner(files, b.user)
	if name == "USER" {
		return owner.Name, err
	}
	return owner.Home, err
}

func (b *builder) setEnv(ctx context.Context, step Step) (err error) {
	// The values of one step do not see each other.
	values := map[string]string{}
	for pair := range slices.Chunk(step.Args, 2) {
		if values[pair[0]], err = b.expand(ctx, pair[1]); err != nil {
			return err
		}
	}
	maps.Copy(b.env, values)
	switch {
	case step.Keep:
		maps.Copy(b.kept, values)
		maps.DeleteFunc(b.startEnv, func(name, _ string) bool { _, kept := values[name]; return kept })
	case step.Kind == KindEnv:
		maps.Copy(b.startEnv, values)
	}
	return sandbox.CheckEnv(b.env)
}

func (b *builder) setUser(name string) {
	b.user = name
	b.edit(func(_ context.Context, files *tree.Tree) (bool, error) {
		_, added, err := base.EnsureUser(files, name)
		return added, err
	})
	// Until a folder is chosen, each user works at home.
	if !b.workdirChosen && (b.From.Workdir == "" || b.From.Workdir == "/home/"+b.From.User) {
		b.workdir = ""
		if name == b.From.User {
			b.workdir = b.From.Workdir
		}
	}
}

func (b *builder) setWorkdir(ctx context.Context, text string) (err error) {
	if text, err = b.expand(ctx, text); err != nil {
		return err
	}
	if b.workdir, err = b.absolute(ctx, text); err != nil {
		return err
	}
	b.workdirChosen = true
	user, dir := b.user, b.workdir
	b.edit(func(_ context.Context, files *tree.Tree) (bool, error) {
		if files.Find(dir).IsDir() {
			return false, nil
		}
		owner, err := base.FindOwner(files, user)
		if err != nil {
			return false, err
		}
		return true, makeFolders(files, dir, owner)
	})
	return nil
}

// absolute resolves a path from the current folder, or with "~" from the user's home.
func (b *builder) absolute(ctx context.Context, name string) (_ string, err error) {
	if path.IsAbs(name) {
		return path.Clean(name), nil
	}
	dir := b.workdir
	if name == "~" || strings.HasPrefix(name, "~/") {
		dir, name = "", name[1:]
	}
	if dir == "" {
		dir, err = b.variable(ctx, "HOME")
	}
	return path.Join(cmp.Or(dir, "/"), name), err
}

// edit queues a change to the files. A failure is attributed to the current step.
func (b *builder) edit(change edit) {
	stage, what := b.stage, b.what
	b.files.queue(func(ctx context.Context, files *tree.Tree) (bool, error) {
		changed, err := change(ctx, files)
		return changed, Fail(stage, what, err)
	})
}

// makeFolders is mkdir -p, giving the new folders to owner.
func makeFolders(files *tree.Tree, dir string, owner base.Owner) error {
	for end := 1; end <= len(dir); end++ {
		if end < len(dir) && dir[end] != '/' {
			continue
		}
		switch found := files.Find(dir[:end]); {
		case found.IsDir():
		case found != nil:
			return fmt.Errorf("%.200s is a file, where a directory is needed", dir[:end])
		default:
			folder := tree.Dir(0o755)
			folder.UID, folder.GID = owner.UID, owner.GID
			if err := files.Put(dir[:end], folder); err != nil {
				return err
			}
		}
	}
	return nil
}
