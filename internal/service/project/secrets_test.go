package project

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

func openSecrets(t testing.TB) *Secrets {
	records, err := db.Open(t.Context(), filepath.Join(t.TempDir(), db.FileName))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { records.Close() })
	secrets, err := NewSecrets(records, "server key")
	if err != nil {
		t.Fatal(err)
	}
	return secrets
}

func addSecret(t testing.TB, s *Secrets, name, value string, hosts ...string) model.Secret {
	secret, err := s.Create(t.Context(), Default, name, name == "random", SecretContent{Value: value, Hosts: hosts})
	if err != nil {
		t.Fatal(err)
	}
	return secret
}

func TestExpand(t *testing.T) {
	s := openSecrets(t)
	addSecret(t, s, "Bound", "VALUE-1", "API.example.com.", "*.git.example")
	addSecret(t, s, "free", "VALUE-2")
	addSecret(t, s, "nested", "${e2b.secrets.free}", "api.example.com")
	addSecret(t, s, "large", strings.Repeat("VALUE", 3000))
	random := Placeholder(addSecret(t, s, "random", "VALUE-3").Reference)
	for _, c := range []struct {
		host, text    string
		unbound       bool
		want, refusal string
	}{
		{"api.example.com", "Bearer ${e2b.secrets.BOUND}, ${HOME} $1", false, "Bearer VALUE-1, ${HOME} $1", ""},
		{"a.b.git.example", "${e2b.secrets.bound}:${e2b.secrets.free}", true, "VALUE-1:VALUE-2", ""},
		{"api.example.com", "${e2b.secrets.nested}", false, "${e2b.secrets.free}", ""},
		{"any.example", random, true, "VALUE-3", ""},
		{"git.example", "${e2b.secrets.bound}", true, "", "may not be sent to git.example"},
		{"api.example.com.other.example", "${e2b.secrets.bound}", true, "", "is bound to"},
		{"api.example.com", "${e2b.secrets.bound}${e2b.secrets.free}", false, "", "secret free is bound to no host"},
		{"any.example", "${e2b.secrets.random}", true, "", "another placeholder"},
		{"any.example", "${e2b.secrets.v2.VALUE}", true, "", "no secret has that"},
		{"any.example", "${e2b.secrets.absent}", true, "", `no secret "absent"`},
		{"any.example", "${e2b.secrets.free", true, "", "malformed"},
		{"any.example", "${e2b.secret.free}", true, "", "malformed"},
		{"any.example", "${e2b.identity.tokens.aws}", true, "", "identity tokens"},
		{"any.example", strings.Repeat("${e2b.secrets.large}", 5), true, "", "over the limit"},
	} {
		got, _, err := s.Expand(t.Context(), Default, c.host, c.text, c.unbound)
		checked := s.Check(t.Context(), Default, c.host, c.text, c.unbound)
		if got != c.want || (err == nil) != (c.refusal == "") || (err == nil) != (checked == nil) {
			t.Errorf("%s to %s returned %q, %v; Check returned %v", c.text, c.host, got, err, checked)
		} else if err != nil && (!strings.Contains(err.Error(), c.refusal) ||
			strings.Contains(strings.ToUpper(err.Error()), "VALUE")) {
			t.Errorf("%s to %s was refused with %q", c.text, c.host, err)
		}
	}
	for domain, allowed := range map[string]bool{
		"*.git.example": true, "*.a.git.example": true, "*.example.com": false, "*.example": false,
	} {
		err := s.Check(t.Context(), Default, domain, "${e2b.secrets.bound}", true)
		if apierr.Is(err, apierr.Forbidden) == allowed {
			t.Errorf("a rule for %s returned %v", domain, err)
		}
	}
	if _, _, err := s.Expand(t.Context(), "other", "any.example", "${e2b.secrets.free}", true); err == nil {
		t.Error("another project used the secret")
	}
}

func TestAnUpdateUnbindsOnlyWhenAsked(t *testing.T) {
	s := openSecrets(t)
	addSecret(t, s, "key", "0", "a.example")
	for i, c := range []struct {
		content SecretContent
		want    []string
	}{
		{SecretContent{}, []string{"a.example"}},
		{SecretContent{Metadata: map[string]string{"team": "x"}}, []string{"a.example"}},
		{
			SecretContent{Metadata: map[string]string{"Cubby.Hosts": "c.example, B.example\r\n"}},
			[]string{"b.example", "c.example"},
		},
		{SecretContent{Metadata: map[string]string{HostsKey: ""}}, nil},
		{SecretContent{Hosts: []string{"d.example"}}, []string{"d.example"}},
		{SecretContent{Hosts: []string{}}, nil},
	} {
		c.content.Value = "next"
		got, err := s.Update(t.Context(), Default, "KEY", c.content)
		if err != nil || !slices.Equal(got.Hosts, c.want) || got.Version != i+2 {
			t.Errorf("%+v returned %+v, %v", c.content, got, err)
		}
	}
}

func TestASealedValueOpensOnlyInItsPlace(t *testing.T) {
	s := openSecrets(t)
	secret := addSecret(t, s, "key", "value")
	moved := secret
	moved.ID, moved.Name, moved.Reference = "sec_other", "moved", "moved"
	if err := s.store.InsertSecret(t.Context(), moved, maxSecrets); err != nil {
		t.Fatal(err)
	}
	if _, _, err := s.Expand(t.Context(), Default, "a.example", Placeholder("moved"), true); err == nil {
		t.Error("it opened in another record")
	}
	if _, err := s.Unseal(secret.Sealed); err == nil {
		t.Error("it opened as a setting")
	}
	other, _ := NewSecrets(s.store, "another key")
	if _, _, err := other.Expand(t.Context(), Default, "a.example", Placeholder("key"), true); err == nil {
		t.Error("it opened under another key")
	}
	sealed := s.Seal("password")
	if got, err := s.Unseal(sealed); got != "password" || sealed == s.Seal("password") {
		t.Errorf("a setting came back as %q, %v, or is sealed the same each time", got, err)
	}
}

func FuzzExpandKeepsToTheBinding(f *testing.F) {
	s := openSecrets(f)
	addSecret(f, s, "key", "\u2603", "*.a.example")
	f.Add("x.a.example", "a ${e2b.secrets.key} ${e2b.secrets.KEY}")
	f.Add("a.example", "${e2b.secrets.${e2b.secrets.key}}")
	f.Fuzz(func(t *testing.T, host, text string) {
		got, _, _ := s.Expand(t.Context(), Default, host, text, true)
		bound := strings.HasSuffix(strings.TrimSuffix(strings.ToLower(host), "."), ".a.example")
		if !bound && got != "" && got != text {
			t.Fatalf("%q to %q returned %q", text, host, got)
		}
	})
}
