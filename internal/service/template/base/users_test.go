package base

import (
	"fmt"
	"strings"
	"testing"

	"cubby/internal/storage/image/imagetest"
	"cubby/internal/storage/image/tree"
)

func TestEnsureUser(t *testing.T) {
	for text, want := range map[string]string{
		"user": "{user /home/user 1000 1000} false", "1000:user": "{user /home/user 1000 1000} false",
		"app": "{app /home/app 1001 1001} true", "app:staff": "{app /home/app 1001 50} true",
		"2000:2000":  "{user2000 /home/user2000 2000 2000} true",
		"user:staff": "own group", "a b": "cannot be the name", "x\nroot": "cannot be the name", ":": "cannot be the name",
	} {
		files := tree.New(tree.Dir(0o755))
		imagetest.Must(t, files.Put("/etc/passwd", tree.File(0o644, []byte("user:x:1000:1000::/home/user:/bin/bash"))))
		imagetest.Must(t, files.Put("/etc/group", tree.File(0o644, []byte("staff:x:50:\nuser:x:1000:\n"))))
		owner, added, err := EnsureUser(files, text)
		if got := fmt.Sprintln(owner, added, err); !strings.Contains(got, want) ||
			added && files.Find(owner.Home).UID != owner.UID {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
