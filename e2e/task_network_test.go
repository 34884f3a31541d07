package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

func TestTasksOnANetwork(t *testing.T) {
	network := testnet.New(t)
	server := network.Start(harness.Options{})
	t.Run("a private repository is cloned", func(t *testing.T) { taskClones(taskUser{t, server}, network) })
	t.Run("webhooks are signed and retried", func(t *testing.T) { taskWebhooks(taskUser{t, server}, network) })
}

func taskClones(u taskUser, network *testnet.Network) {
	const token = "token-of-the-git-host"
	author := newCLIUser(u.T, u.server)
	author.here(`git init -qb main work; cd work; git config user.name Test; git config user.email test@example.test
		echo one >version; git add .; git commit -qm one; git tag v1; echo two >version; git commit -qam two
		git clone -q --bare . ../served/app.git; git -C ../served/app.git update-server-info`)
	files := http.FileServer(http.Dir(filepath.Join(author.dir, "served")))
	network.Serve("git.example.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		files.ServeHTTP(w, r)
	}))
	u.server.Call(u.T, "POST", "/secrets", harness.JSON{"name": "git", "value": token, "hosts": []string{"git.example.test"}}, nil)
	git := harness.JSON{"url": "https://git.example.test/app.git", "ref": "v1"}
	refused, _ := u.runs(harness.JSON{"command": "true", "git": git}, "setup_failed")
	u.blames(refused, "could not be cloned")

	_, output := u.runs(harness.JSON{
		"git": git, "secrets": []harness.JSON{{"name": "git"}}, "session": "repo", "files": []harness.JSON{{"path": "extra", "content": "x\n"}},
		"command": "basename $PWD; cat version extra; echo mine >version; ! { env; cat .git/config; } | grep token-of", "artifacts": []string{"version"},
	}, "succeeded")
	u.same(output, "app\none\nx\n")
	_, output = u.runs(harness.JSON{"session": "repo", "command": "cat version; git fetch -q && git show origin/main:version"}, "succeeded")
	u.same(output, "mine\ntwo\n")
	elsewhere, err := u.server.Try("POST", "/api/tasks", harness.JSON{"command": "true", "secrets": []harness.JSON{{"name": "git", "hosts": []string{"other.example.test"}}}})
	u.same([]any{elsewhere.Status/100 == 4, err}, []any{true, nil})
}

func taskWebhooks(u taskUser, network *testnet.Network) {
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte("twenty-four bytes or more of it"))
	verifier, err := standardwebhooks.NewWebhook(secret)
	u.same(err, nil)
	var mu sync.Mutex
	var heard []string
	receiver := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var notice rest.TaskNotice
		if verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &notice) != nil {
			u.Errorf("a webhook came with %v and %s", r.Header, body)
		}
		mu.Lock()
		defer mu.Unlock()
		heard = append(heard, fmt.Sprint(r.Header.Get("Webhook-Id"), " ", notice.Type, " ", notice.Data.ID))
		if r.URL.Path == "/gone" {
			w.WriteHeader(http.StatusGone)
		} else if len(heard) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	network.Serve("hooks.example.test", receiver)
	private := network.HostAt("10.77.0.1", "inside.example.test").Serve(receiver)
	hooked := func(url string) string {
		task, _ := u.runs(harness.JSON{"command": "false", "webhook": harness.JSON{"url": url, "secret": secret}}, "failed")
		return task.ID
	}
	reaches := func(id string, status rest.TaskWebhookStatus, attempts int) (hook *rest.TaskWebhook) {
		harness.Eventually(u.T, func() error {
			if hook = u.get(id).Webhook; hook.Status != status || hook.Attempts < attempts {
				return fmt.Errorf("the webhook is %+v", hook)
			}
			return nil
		})
		return hook
	}

	id := hooked("https://hooks.example.test/")
	harness.Eventually(u.T, func() error {
		if u.get(id).Webhook.Attempts == 0 {
			return io.ErrNoProgress
		}
		return nil
	})
	u.server.Stop(u.T)
	if found := searchFolder(u.T, u.server.DataDir, secret)[secret]; len(found) > 0 {
		u.Errorf("the webhook's secret is in the clear in %v", found)
	}
	u.server.Restart(u.T)
	u.same(reaches(id, "delivered", 2).LastError, "")
	mu.Lock()
	want := "msg_" + id + " task.failed " + id
	u.same(heard[:2], []string{want, want})
	mu.Unlock()

	gone, byName, byAddress := hooked("https://hooks.example.test/gone"), hooked("http://inside.example.test/"), hooked("http://10.77.0.1/")
	for _, id := range []string{gone, byName, byAddress} {
		u.same(reaches(id, "failed", 1).Attempts, 1)
	}
	u.same(private.Contacts(), 0)
	u.same(strings.Contains(u.answers(200, "", "GET", "/api/tasks", nil).String()+u.server.Log(), secret), false)
}
