package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// documentedOrder gives the packages under internal/ as the architecture's table has them.
func documentedOrder(t *testing.T) (order []string) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(page), "| Package under `internal/` |")
	table, _, _ = strings.Cut(table, "\n\n")
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*`) \\|").FindAllStringSubmatch(table, -1) {
		order = append(order, strings.Split(strings.ReplaceAll(row[1], "`", ""), ", ")...)
	}
	return order
}

// ownImports maps each source file, whatever its build tags, to the packages under internal/ that it imports.
func ownImports(t *testing.T) map[string][]string {
	const root = "../../internal/"
	imports := map[string][]string{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		var own []string
		for _, each := range file.Imports {
			if name, found := strings.CutPrefix(strings.Trim(each.Path.Value, `"`), "cubby/internal/"); found {
				own = append(own, topOf(name))
			}
		}
		imports[strings.TrimPrefix(path, root)] = own
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}

func topOf(path string) string {
	top, _, _ := strings.Cut(path, "/")
	return top
}

func TestImportsPointDown(t *testing.T) {
	order := documentedOrder(t)
	// These must skip what lies above that row: the agent runs inside, and clients know only the API.
	lowest := map[string]string{"guest": "wait", "client": "respond", "mcp": "respond", "console": "respond"}
	unused := slices.Clone(order)
	for file, imports := range ownImports(t) {
		from := topOf(file)
		if !slices.Contains(order, from) {
			t.Errorf("docs/architecture.md does not list the package of %s", file)
		}
		unused = slices.DeleteFunc(unused, func(name string) bool { return name == from })
		for _, to := range imports {
			floor := max(slices.Index(order, from), slices.Index(order, lowest[from]))
			if to != from && (to != "client" || from != "mcp") && slices.Index(order, to) < floor {
				t.Errorf("%s must not import %s", file, to)
			}
		}
	}
	if len(unused) > 0 {
		t.Errorf("docs/architecture.md lists %v, which do not exist", unused)
	}
}
