package console

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "rewrite web/openapi.json")

type object = map[string]any

// joinOpenAPI makes one document of the files in api/openapi, each of which becomes a tag.
func joinOpenAPI(t *testing.T) object {
	var tags []object
	paths, components := object{}, map[string]object{}
	names, _ := filepath.Glob("../../../api/openapi/*.yaml")
	// The reference page keeps this order, and most readers come for the sandboxes.
	first := slices.Index(names, "../../../api/openapi/sandboxes.yaml")
	for _, name := range slices.Concat(names[first:first+1], names[:first], names[first+1:]) {
		var part struct {
			Info       struct{ Title, Description string }
			Security   []any
			Paths      map[string]object
			Components map[string]object
		}
		content, err := os.ReadFile(name)
		if err == nil {
			err = yaml.Unmarshal(regexp.MustCompile(`\w+\.yaml#`).ReplaceAll(content, []byte("#")), &part)
		}
		if err != nil {
			t.Fatal(name, err)
		}
		tag := strings.TrimPrefix(part.Info.Title, "Cubby: ")
		tags = append(tags, object{"name": tag, "description": strings.TrimSpace(part.Info.Description)})
		for path, methods := range part.Paths {
			for method, value := range methods {
				if operation, isOne := value.(object); isOne && method != "parameters" {
					operation["tags"] = []string{tag}
					if operation["security"] == nil {
						operation["security"] = append([]any{}, part.Security...)
					}
				}
			}
			add(t, paths, path, methods)
		}
		for kind, named := range part.Components {
			if components[kind] == nil {
				components[kind] = object{}
			}
			for name, value := range named {
				if value.(object)["$ref"] != "#/components/"+kind+"/"+name {
					add(t, components[kind], name, value)
				}
			}
		}
	}
	return object{
		"openapi": "3.0.3", "info": object{"title": "Cubby", "version": "1"}, "tags": tags, "paths": paths,
		"components": components,
	}
}

func add(t *testing.T, to object, name string, value any) {
	if to[name] != nil {
		t.Fatalf("two files describe %s", name)
	}
	to[name] = value
}

func TestTheServedOpenAPIFileIsCurrent(t *testing.T) {
	want, err := json.Marshal(joinOpenAPI(t))
	if err == nil && *update {
		err = os.WriteFile("web/openapi.json", want, 0o644)
	}
	got, _ := os.ReadFile("web/openapi.json")
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("web/openapi.json is not what api/openapi says: run make generate (%v)", err)
	}
}
