package users

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	passwd = "ann:x:1000:100:Ann:/home/ann:/bin/sh\n\n# note\nbroken:x:no:1::/:\nann:x:5:5::/second:\n"
	group  = "users:x:100:ann\nsudo:x:27:bob,ann\n"
)

func TestBOMAndCRLFAreIgnored(t *testing.T) {
	want := User{Name: "ann", Home: "/home/ann", UID: 1000, GID: 100, Groups: []uint32{27, 100}}
	windows := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	for _, accounts := range []*Accounts{parse(passwd, group), parse(windows(passwd), windows(group))} {
		for _, name := range []string{"ann", "1000"} {
			if got, err := accounts.Lookup(name); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%s is %+v, %v", name, got, err)
			}
		}
		for _, name := range []string{"broken", "1234", ""} {
			if _, err := accounts.Lookup(name); err == nil || !strings.HasPrefix(err.Error(), "no such user") {
				t.Errorf("%q gives %v", name, err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(passwd, group, "ann")
	f.Fuzz(func(t *testing.T, passwd, group, name string) {
		accounts := parse(passwd, group)
		if _, err := accounts.Lookup("root"); err != nil {
			t.Fatal(err)
		}
		if user, err := accounts.Lookup(name); err == nil && (user.Home == "" || !slices.Contains(user.Groups, user.GID)) {
			t.Fatalf("%+v is incomplete", user)
		}
	})
}
