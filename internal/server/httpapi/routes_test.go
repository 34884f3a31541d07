package httpapi

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"cubby/internal/service/project"
	"cubby/internal/storage/db"
)

func TestRoutesAreThoseOfTheOpenAPIFiles(t *testing.T) {
	files, _ := filepath.Glob("../../../api/openapi/*.yaml")
	described := map[string]bool{}
	for _, file := range files {
		var document struct{ Paths map[string]map[string]any }
		content, err := os.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(content, &document)
		}
		if err != nil {
			t.Fatal(err)
		}
		for path, operations := range document.Paths {
			for method := range operations {
				if method != "parameters" {
					described[strings.ToUpper(method)+" "+path] = true
				}
			}
		}
	}
	services := new(Services)
	served := map[string]bool{}
	for _, each := range services.routes() {
		served[strings.ReplaceAll(each.pattern, "...}", "}")] = true
	}
	if difference := cmp.Diff(slices.Sorted(maps.Keys(described)), slices.Sorted(maps.Keys(served))); difference != "" {
		t.Fatalf("(-described +served):\n%s", difference)
	}
}

func keyedRoutes() []route {
	return slices.DeleteFunc(new(Services).routes(), func(each route) bool { return !each.takesKey() })
}

func TestEveryChangeIsAudited(t *testing.T) {
	for _, each := range keyedRoutes() {
		if (each.action == "") != strings.HasPrefix(each.pattern, "GET ") {
			t.Errorf("%s has the action %q", each.pattern, each.action)
		}
	}
}

func TestEveryRouteOfASandboxChecksItsOwner(t *testing.T) {
	for _, each := range new(Services).routes() {
		if (each.access == sandboxOwner) != strings.Contains(each.pattern, "{sandboxID}") {
			t.Errorf("%s has the access rule %d", each.pattern, each.access)
		}
	}
}

func TestKeyedRoutesRefuseOtherKeys(t *testing.T) {
	records, err := db.Open(t.Context(), filepath.Join(t.TempDir(), db.FileName))
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()
	services := &Services{Store: records, Keys: project.NewKeys(records)}
	replaced, current := project.NewKey(), project.NewKey()
	for _, key := range []string{replaced, current} {
		if err := services.Keys.SetAdminKey(t.Context(), key); err != nil {
			t.Fatal(err)
		}
	}
	handler := services.Handler()
	status := func(pattern, key string) int {
		method, path, _ := strings.Cut(regexp.MustCompile(`\{.*?\}`).ReplaceAllString(pattern, "x"), " ")
		request, response := httptest.NewRequest(method, path, nil), httptest.NewRecorder()
		request.Header.Set("X-API-Key", key)
		handler.ServeHTTP(response, request)
		return response.Code
	}
	for _, each := range append(keyedRoutes(), route{pattern: "GET /no/such/route"}) {
		for _, key := range []string{"", replaced, project.NewKey()} {
			if got := status(each.pattern, key); got != http.StatusUnauthorized {
				t.Errorf("%s with the key %q returned %d", each.pattern, key, got)
			}
		}
	}
	for pattern, want := range map[string]int{"GET /v2/sandboxes": 200, "GET /no/such/route": 404, "PUT /sandboxes/x": 405} {
		if got := status(pattern, current); got != want {
			t.Errorf("%s returned %d, want %d", pattern, got, want)
		}
	}
}
