package dockerfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// variables expands words. What the file sets is known here; what its image
// sets, such as PATH, only the server knows.
type variables struct {
	lexer *shell.Lex
	known map[string]string
	// deferred holds the names that the file sets from the image's variables.
	deferred map[string]bool
}

// expansion is a word with its quotes removed and its known variables replaced.
type expansion struct {
	// forServer is the word as the API takes it: with the unknown variables left in, and \$ for a plain dollar sign.
	forServer string
	// value is the fully expanded word, if complete is true.
	value    string
	complete bool
}

func literal(value string) expansion {
	return expansion{forServer: strings.ReplaceAll(value, "$", `\$`), value: value, complete: true}
}

// Get and Keys implement the lexer's shell.EnvGetter.
func (v variables) Get(name string) (string, bool) {
	value, set := v.known[name]
	return value, set
}

func (v variables) Keys() []string { return slices.Collect(maps.Keys(v.known)) }

func (v variables) set(name string, to expansion) {
	delete(v.known, name)
	v.deferred[name] = !to.complete
	if to.complete {
		v.known[name] = to.value
	}
}

// expandNow expands a word that is needed before the image's variables are known.
func (v variables) expandNow(word string) (string, error) {
	result, err := v.expand(word, false)
	return result.value, err
}

// expand takes unknown variables as unset, or with mayDefer leaves them to the server.
func (v variables) expand(word string, mayDefer bool) (expansion, error) {
	whole, err := v.lexer.ProcessWordWithMatches(word, v)
	if len(whole.Result) > maxBytes {
		return expansion{}, fmt.Errorf("a value is over the limit of %d bytes", maxBytes)
	}
	for name := range whole.Unmatched {
		if !mayDefer && v.deferred[name] {
			return expansion{}, fmt.Errorf("$%s depends on the image's own variables, which cannot be used here", name)
		}
		if mayDefer && (strings.Contains(whole.Result, "$") || !serverExpands(word, name)) {
			return expansion{}, fmt.Errorf("$%s may come from the image, so it can only be used as $%[1]s, "+
				"${%[1]s:-word} or ${%[1]s:+word}, and not beside a plain $", name)
		}
	}
	if err != nil || !mayDefer || len(whole.Unmatched) == 0 {
		return literal(whole.Result), err
	}
	partial := *v.lexer
	partial.SkipUnsetEnv = true
	text, _, err := partial.ProcessWord(word, v)
	return expansion{forServer: text}, err
}

// serverExpands reports whether word uses a variable only in forms that the API has.
func serverExpands(word, name string) bool {
	for _, after := range strings.Split(word, "${"+name)[1:] {
		if strings.IndexAny(after, ":-+?#%/") == 0 && !strings.HasPrefix(after, ":-") && !strings.HasPrefix(after, ":+") {
			return false
		}
	}
	return true
}
