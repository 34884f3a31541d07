package task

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

	"github.com/standard-webhooks/standard-webhooks/libraries/go"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

func TestTasksOnANetwork(t *testing.T) {
	network := testnet.New(t)
	server := network.Start(harness.Options{})
	t.Run("a private repository is cloned", func(t *testing.T) { taskClones(users.NewTasks(t, server), network) })
	t.Run("webhooks are signed and retried", func(t *testing.T) { taskWebhooks(users.NewTasks(t, server), network) })
}

func taskClones(u users.Tasks, network *testnet.Network) {
	const token = "token-of-the-git-host"
	author := users.NewCLI(u.T, u.Server)
	author.Here(`git init -qb main work; cd work; git config user.name Test; git config user.email test@example.test
		echo one >version; git add .; git commit -qm one; git tag v1; echo two >version; git commit -qam two
		git clone -q --bare . ../served/app.git; git -C ../served/app.git update-server-info`)
	files := http.FileServer(http.Dir(filepath.Join(author.Dir, "served")))
	network.Serve("git.example.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		files.ServeHTTP(w, r)
	}))
	u.Server.Call(u.T, "POST", "/secrets", harness.JSON{
		"name": "git", "value": token, "hosts": []string{"git.example.test"},
	}, nil)
	git := harness.JSON{"url": "https://git.example.test/app.git", "ref": "v1"}
	refused, _ := u.Runs(harness.JSON{"command": "true", "git": git}, "setup_failed")
	u.Blames(refused, "could not be cloned")

	_, output := u.Runs(harness.JSON{
		"git": git, "secrets": []harness.JSON{{"name": "git"}}, "session": "repo",
		"files":     []harness.JSON{{"path": "extra", "content": "x\n"}},
		"command":   "basename $PWD; cat version extra; echo mine >version; ! { env; cat .git/config; } | grep token-of",
		"artifacts": []string{"version"},
	}, "succeeded")
	u.Same(output, "app\none\nx\n")
	_, output = u.Runs(harness.JSON{
		"session": "repo", "command": "cat version; git fetch -q && git show origin/main:version",
	}, "succeeded")
	u.Same(output, "mine\ntwo\n")
	elsewhere, err := u.Server.Try("POST", "/api/tasks", harness.JSON{
		"command": "true", "secrets": []harness.JSON{{"name": "git", "hosts": []string{"other.example.test"}}},
	})
	u.Same([]any{elsewhere.Status/100 == 4, err}, []any{true, nil})
}

func taskWebhooks(u users.Tasks, network *testnet.Network) {
	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte("twenty-four bytes or more of it"))
	verifier, err := standardwebhooks.NewWebhook(secret)
	u.Same(err, nil)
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
		task, _ := u.Runs(harness.JSON{"command": "false", "webhook": harness.JSON{"url": url, "secret": secret}}, "failed")
		return task.ID
	}
	reaches := func(id string, status rest.TaskWebhookStatus, attempts int) (hook *rest.TaskWebhook) {
		harness.Eventually(u.T, func() error {
			if hook = u.Get(id).Webhook; hook.Status != status || hook.Attempts < attempts {
				return fmt.Errorf("the webhook is %+v", hook)
			}
			return nil
		})
		return hook
	}

	id := hooked("https://hooks.example.test/")
	harness.Eventually(u.T, func() error {
		if u.Get(id).Webhook.Attempts == 0 {
			return io.ErrNoProgress
		}
		return nil
	})
	u.Server.Stop(u.T)
	if found := fixture.SearchFolder(u.T, u.Server.DataDir, secret)[secret]; len(found) > 0 {
		u.Errorf("the webhook's secret is in the clear in %v", found)
	}
	u.Server.Restart(u.T)
	u.Same(reaches(id, "delivered", 2).LastError, "")
	mu.Lock()
	want := "msg_" + id + " task.failed " + id
	u.Same(heard[:2], []string{want, want})
	mu.Unlock()

	gone, byName, byAddress := hooked("https://hooks.example.test/gone"), hooked("http://inside.example.test/"),
		hooked("http://10.77.0.1/")
	for _, id := range []string{gone, byName, byAddress} {
		u.Same(reaches(id, "failed", 1).Attempts, 1)
	}
	u.Same(private.Contacts(), 0)
	u.Same(strings.Contains(u.Replies(200, "", "GET", "/api/tasks", nil).String()+u.Server.Log(), secret), false)
}
