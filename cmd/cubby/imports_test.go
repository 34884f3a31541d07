package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// maxFolders keeps the architecture readable from one listing of internal/.
const maxFolders = 12

// layers are the folders of internal/, from the top down. A folder may import only lower layers.
var layers = [][]string{
	{"cli", "bench"},
	{"server"},
	{"cluster"},
	{"service"},
	{"host"},
	{"storage"},
	{"model"},
	{"util"},
	{"proto"},
}

// outsiders run outside the root server's trust domain: on a user's machine, or inside a sandbox.
// They may import only the shared folders, and never each other.
var (
	outsiders = []string{"client", "agent"}
	shared    = []string{"util", "proto"}
)

// clientUsers may import client: the commands call the API with it, and the server serves its console and MCP tools.
var clientUsers = []string{"cli", "bench", "server"}

func layerOf(folder string) int {
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, folder) })
}

// mayImport takes the paths of two packages under internal/.
func mayImport(importer, imported string) bool {
	from, _, _ := strings.Cut(importer, "/")
	to, _, _ := strings.Cut(imported, "/")
	switch {
	case from == to:
		return true
	case slices.Contains(outsiders, from):
		return slices.Contains(shared, to)
	case to == "client":
		return slices.Contains(clientUsers, from)
	}
	return layerOf(to) > layerOf(from)
}

func TestImportRules(t *testing.T) {
	for _, c := range []struct {
		importer, imported string
		allowed            bool
	}{
		// The lifecycle must work with no cluster, however the layers are ordered.
		{"service/sandbox", "cluster", false},
		{"service/sandbox", "cluster/router", false},
		{"cluster/router", "service/sandbox", true},
		// The benchmark must stay out of the cubby binary.
		{"cli", "bench", false},
		{"client/mcp", "proto/rest", true},
		{"client", "model", false},
		{"client", "agent", false},
		{"agent", "client", false},
		{"host/agentclient", "agent", false},
		{"service/task", "client", false},
	} {
		if got := mayImport(c.importer, c.imported); got != c.allowed {
			t.Errorf("%s may import %s: %t, want %t", c.importer, c.imported, got, c.allowed)
		}
	}
}

func TestEveryFolderHasItsPlace(t *testing.T) {
	entries, err := os.ReadDir("../../internal")
	if err != nil {
		t.Fatal(err)
	}
	var folders []string
	for _, entry := range entries {
		if entry.IsDir() {
			folders = append(folders, entry.Name())
		}
	}
	if len(folders) > maxFolders {
		t.Errorf("internal/ has %d folders, and may have %d", len(folders), maxFolders)
	}
	if placed := slices.Sorted(slices.Values(append(slices.Concat(layers...), outsiders...))); !slices.Equal(folders, placed) {
		t.Errorf("internal/ has the folders %v, but the rules are for %v", folders, placed)
	}
}

// Every source file counts, whatever its build tags. Tests may import any layer.
func TestImportsPointDown(t *testing.T) {
	internal := os.DirFS("../../internal")
	err := fs.WalkDir(internal, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../internal/"+name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, own := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "cubby/internal/")
			if own && !mayImport(path.Dir(name), imported) {
				t.Errorf("internal/%s must not import %s", name, imported)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
