package e2e

import (
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/util/ids"
)

// tenant is the admin of a project of its own.
type tenant struct {
	*keyHolder
	project  string
	operator *keyHolder
}

// newTenant takes the flags of a quota.
func newTenant(t *testing.T, server *harness.Server, quota ...string) tenant {
	operator, project := theAdmin(t, server), "p"+ids.New()
	operator.ok(append([]string{"project", "create", project}, quota...)...)
	holder := &keyHolder{newCLIUser(t, server), "owner", operator.ok("key", "create", "owner", "--admin", "--project", project)}
	holder.env = []string{"CUBBY_API_KEY=" + holder.key, "E2B_API_KEY=" + holder.key}
	t.Cleanup(func() {
		var left []harness.Sandbox
		if holder.try("GET /api/whoami", nil).Status == 200 {
			holder.call("GET /v2/sandboxes", nil, &left)
		}
		for _, each := range left {
			holder.try("DELETE /sandboxes/"+each.ID, nil)
		}
	})
	return tenant{holder, project, operator}
}

func (n tenant) setQuota(flags ...string) {
	n.t.Helper()
	n.operator.ok(append([]string{"project", "quota", n.project}, flags...)...)
}

// field makes a call, and gives one text of its answer.
func (h *keyHolder) field(route string, in any, name string) string {
	h.t.Helper()
	var answer harness.JSON
	h.call(route, in, &answer)
	text, _ := answer[name].(string)
	if text == "" {
		h.t.Fatalf("%s gave no %s: %v", route, name, answer)
	}
	return text
}
