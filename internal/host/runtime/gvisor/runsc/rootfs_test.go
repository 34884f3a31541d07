package runsc

import (
	"reflect"
	"runtime/debug"
	"testing"
)

func TestDeepFoldersTakeNoStack(t *testing.T) {
	type dentry struct{ inode struct{ impl any } }
	type directory struct{ childMap map[string]*dentry }
	const depth = 50_000
	root := new(dentry)
	for range depth {
		parent := new(dentry)
		parent.inode.impl = &directory{map[string]*dentry{"a": root}}
		root = parent
	}
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	if names := countNames(reflect.ValueOf(root)); names != depth+1 {
		t.Errorf("counted %d names", names)
	}
}
