package db

import "testing"

func FuzzPageToken(f *testing.F) {
	f.Add("MTIgYWJj")
	f.Add("' OR 1=1 --")
	f.Fuzz(func(t *testing.T, token string) {
		var match conditions
		tail, err := match.paged(Page{After: token}, "at", "id")
		if token != "" && err == nil && tail != " WHERE (at, id) < ($1, $2) ORDER BY at DESC, id DESC" {
			t.Fatalf("%q reached the query: %s", token, tail)
		}
	})
}
