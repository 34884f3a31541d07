package shellquote

import "testing"

func TestJoin(t *testing.T) {
	words := []string{"a/b.c", "", "x y", "it's", "$HOME", "A=1", "5%"}
	const common = `a/b.c '' 'x y' 'it'\''s' '$HOME' 'A=1' `
	for alsoSafe, want := range map[string]string{"": common + "'5%'", "%": common + "5%"} {
		if got := Join(words, alsoSafe); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
