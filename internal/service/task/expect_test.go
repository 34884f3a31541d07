package task

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestAnArtifactIsComparedWithWhatIsExpected(t *testing.T) {
	for _, each := range []struct{ expected, file, difference string }{
		{`{"ok":true}`, "\ufeff{\"more\": 1, \"ok\": true}\r\n", "<nil>"},
		{`{"a":[{"n":1},null]}`, `{"a":[{"n":1.0,"m":2},null]}`, "<nil>"},
		{`{}`, `[]`, "$ is [], not {}"},
		{`{"a":{"b":"x"}}`, `{"a":{"b":{}}}`, `$.a.b is {}, not "x"`},
		{`{"a":null}`, `{}`, "$.a is missing"},
		{`[1]`, `[1,2]`, "$ has 2 items, not 1"},
		{`[1]`, `["1"]`, `$[0] is "1", not 1`},
		{`9007199254740993`, `9007199254740992`, "$ is 9007199254740992, not"},
		{`1e999`, `2e999`, "$ is 2e999, not"},
		{`{}`, "", "it is not JSON: it is empty"},
		{`{}`, "{}\n{}", "it is not JSON: more follows"},
		{`[]`, strings.Repeat("[", 1<<20), "it is not JSON"},
	} {
		if got := fmt.Sprint(compareJSON([]byte(each.expected), []byte(each.file))); !strings.HasPrefix(got, each.difference) {
			t.Errorf("%s against %.50q gave %s", each.expected, each.file, got)
		}
	}
}

func FuzzJSONMatchesItself(f *testing.F) {
	f.Add([]byte(`{"a":[1,-0,1e400,"\ud800",null,{}]}`), []byte(`{"a":[[],{}]}`))
	f.Fuzz(func(t *testing.T, one, other []byte) {
		if err := compareJSON(one, one); (err == nil) != json.Valid(one) {
			t.Fatalf("%q against itself: %v", one, err)
		}
		_ = compareJSON(one, other)
	})
}
