package mcp

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
)

const (
	gitHost  = "git.example.test"
	gitToken = "token-that-no-sandbox-may-hold"
	// rotatedToken is accepted too.
	rotatedToken = "token-that-came-later"
)

// gitServer is git's own HTTP back end, behind a login. It also answers to
// github.com, the one host that e2b-sandbox-mcp knows.
type gitServer struct {
	root string
	// other is a host that must never see the token.
	other *testnet.Host
}

func serveGit(t *testing.T, network *testnet.Network) gitServer {
	program, err := exec.LookPath("git")
	must(t, err)
	g := gitServer{root: t.TempDir()}
	backend := &cgi.Handler{
		Path: program, Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + g.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	}
	guarded := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != gitToken && password != rotatedToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})
	network.Host(gitHost, "github.com").Serve(guarded)
	g.other = network.Serve("other.example.test", guarded)
	return g
}

// sh runs a script in the folder of repositories.
func (g gitServer) sh(a agent, script string) string {
	a.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = g.root, []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.test", "GIT_COMMITTER_NAME=Test",
		"GIT_COMMITTER_EMAIL=test@example.test",
	}
	ran := harness.Run(a, cmd)
	if ran.ExitCode != 0 {
		a.Fatal(ran)
	}
	return strings.TrimSpace(ran.Stdout)
}

// repository makes NAME.git with two commits on main and one more on dev, and a checkout NAME.
func (g gitServer) repository(a agent) (name string) {
	a.Helper()
	name = strings.ReplaceAll(a.Name(), "/", "-")
	g.sh(a, fmt.Sprintf(`git init -b main --bare %[1]s.git; git init -b main %[1]s; cd %[1]s; git remote add origin ../%[1]s.git
		for n in 1 2; do echo $n > file; git add file; git commit -m $n; done
		git checkout -b dev; git commit --allow-empty -m dev; git checkout main; git push origin main dev`, name))
	return name
}

func (g gitServer) private(a agent) {
	name := g.repository(a)
	url := "https://" + gitHost + "/" + name + ".git"
	repo := args{"repoPath": "repo"}
	without := a.create(nil)
	without.fails("sandbox_git_clone", args{"repoUrl": url}, "could not read Username", "GITHUB_TOKEN")

	with := a.reconnect(a.T, access{harness.APIKey, gitToken, gitHost})
	box := with.in(with.call("sandbox_create", nil).has(args{"gitAuth": "configured"}).str("sandboxId"))
	box.sh("git ls-remote " + url)
	box.call("sandbox_git_clone", args{"repoUrl": url}).has(args{
		"repoUrl": url, "path": "/home/user/repo", "branch": "default", "depth": 1,
	})
	box.call("sandbox_git_clone", args{"repoUrl": url, "path": "full", "branch": "dev", "depth": 0}).has(args{
		"branch": "dev", "depth": "full",
	})
	a.equal(box.sh("git -C repo rev-list --count HEAD; git -C full rev-list --count HEAD"), "1\n3\n")

	box.sh("echo 3 > repo/file")
	hash := box.call("sandbox_git_commit", args{"repoPath": "repo", "message": "three"}).str("commit")
	box.call("sandbox_git_status", repo).has(args{"upstream": "origin/main", "ahead": 1, "behind": 0})
	box.call("sandbox_git_push", repo).has(args{"remote": "origin", "branch": "current"})
	a.equal(g.sh(a, "git -C "+name+".git rev-parse main"), hash)

	// A branch with no remote goes to origin, and becomes the upstream, in a shallow clone too.
	box.call("sandbox_git_branch", args{"repoPath": "repo", "action": "create", "branchName": "topic"})
	box.call("sandbox_git_push", args{"repoPath": "repo", "branch": "topic", "setUpstream": true})
	box.call("sandbox_git_branch", args{"repoPath": "repo", "action": "checkout", "branchName": "topic"})
	box.call("sandbox_git_status", repo).has(args{"currentBranch": "topic", "upstream": "origin/topic", "ahead": 0})
	box.fails("sandbox_git_push", args{"repoPath": "repo", "branch": "+topic:dev"}, "not the name")

	for i, from := range []args{{}, {"branch": "topic"}, {"remote": "origin"}} {
		g.sh(a, fmt.Sprintf("cd %s; git fetch; git checkout topic; echo %d > pulled; git add .; "+
			"git commit -m more; git push", name, i))
		from["repoPath"] = "repo"
		box.call("sandbox_git_pull", from).has(args{"remote": "origin"})
		a.equal(box.sh("cat repo/pulled; git -C repo commit -q --allow-empty -m diverge"), fmt.Sprintln(i))
	}

	box.fails("sandbox_git_clone", args{
		"repoUrl": "https://other.example.test/" + name + ".git", "path": "other",
	}, "could not read Username")
	for _, request := range g.other.Requests() {
		a.equal(request.Header.Get("Authorization"), "")
	}

	// The token is in nothing that git sees, that the server shows, or that the sandbox holds.
	seen := box.sh("env; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git -C repo fetch 2>&1")
	box.call("sandbox_pause", nil)
	details, err := a.server.Try(http.MethodGet, "/sandboxes/"+box.sandbox, nil)
	must(a.T, err)
	requireNoToken(a, "what was shown", seen+details.String()+a.server.Log())
	rotated := a.reconnect(a.T, access{harness.APIKey, "me:" + rotatedToken, "https://" + gitHost + "/"}).in(box.sandbox)
	rotated.call("sandbox_resume", nil).has(args{"gitAuth": "configured"})
	rotated.call("sandbox_git_push", repo)
	holding := box.sh(fmt.Sprintf("sudo grep -rlsF -e '%s' -e '%s' /home /root /etc /tmp /run || true", gitToken, login))
	a.equal(holding, "")
	box.call("sandbox_kill", nil)

	// A sandbox from before the token gets it when git needs it, and keeps its network settings.
	a.server.Call(a, http.MethodPut, "/sandboxes/"+without.sandbox+"/network", args{
		"denyOut": []string{"0.0.0.0/0"}, "allowOut": []string{gitHost},
	}, nil)
	with.in(without.sandbox).call("sandbox_git_clone", args{"repoUrl": url})
	without.fails("sandbox_exec", args{"command": "curl -sS https://other.example.test"})
}

var login = base64.StdEncoding.EncodeToString([]byte("x-access-token:" + gitToken))

func requireNoToken(a agent, where, text string) {
	a.Helper()
	if strings.Contains(text, gitToken) || strings.Contains(text, login) {
		a.Fatalf("the token is in %s", where)
	}
}

// limited covers a key that may not store secrets.
func (g gitServer) limited(a agent) {
	url := "https://" + gitHost + "/" + g.repository(a) + ".git"
	box := a.reconnect(a.T, access{newKey(a, "trusted"), rotatedToken, gitHost}).create(nil)
	box.call("sandbox_git_clone", args{"repoUrl": url})
	box.call("sandbox_git_push", args{"repoPath": "repo"})
	record, err := a.server.Try(http.MethodGet, "/sandboxes/"+box.sandbox, nil)
	must(a.T, err)
	if rotated := base64.StdEncoding.EncodeToString([]byte("x-access-token:" +
		rotatedToken)); strings.Contains(record.String(), rotated) || !strings.Contains(record.String(), "e2b.sealed.") {
		a.Fatalf("the token is not sealed in %s", record)
	}
}

func localGit(a agent) {
	a = a.create(nil)
	const path = "a b's"
	in := func(with args) args { with["repoPath"] = path; return with }
	a.fails("sandbox_git_status", args{"repoPath": "/tmp"}, "not a git repository")
	a.call("sandbox_git_init", args{"path": path}).has(args{"path": path})
	a.call("sandbox_git_status", in(args{})).has(args{"currentBranch": "main", "isClean": true, "fileStatus": []any{}})
	a.call("sandbox_git_branch", in(args{"action": "list"})).has(args{"branches": []any{}, "currentBranch": "main"})

	sh := func(script string) string { return a.sh(`cd "` + path + `"; ` + script) }
	sh("echo 1 > -one; echo 2 > 'tw o'")
	message := "--amend $(touch ran)\n\nbody"
	a.call("sandbox_git_commit", in(args{
		"message": message, "files": []string{"-one"}, "authorName": "A B", "authorEmail": "ab@example.test",
	})).
		has(args{"commitMessage": message, "filesStaged": []string{"-one"}})
	a.equal(sh("git log --format='%an %ae %B'"), "A B ab@example.test "+message+"\n\n")
	sh("git mv ./-one é")
	a.call("sandbox_git_status", in(args{})).has(args{"totalCount": 2, "stagedCount": 1, "unstagedCount": 1,
		"untrackedCount": 1, "hasConflicts": false, "fileStatus": []args{
			{
				"name": "é", "status": "renamed", "indexStatus": "R", "workingTreeStatus": " ", "staged": true,
				"renamedFrom": "-one",
			},
			{"name": "tw o", "status": "untracked", "indexStatus": "?", "workingTreeStatus": "?", "staged": false},
		}})
	a.call("sandbox_git_commit", in(args{"message": "rest"})).has(args{"filesStaged": "all"})
	a.fails("sandbox_git_commit", in(args{"message": "again"}), "nothing to commit")

	a.call("sandbox_git_branch", in(args{"action": "create", "branchName": "topic"})).says("topic")
	a.call("sandbox_git_branch", in(args{"action": "list"})).has(args{
		"branches": []string{"main", "topic"}, "currentBranch": "main",
	})
	a.fails("sandbox_git_branch", in(args{"action": "create"}), "branchName")
	a.fails("sandbox_git_branch", in(args{"action": "delete"}), "action")
	a.fails("sandbox_git_branch", in(args{"action": "checkout", "branchName": "-f"}), "not the name")
	sh("echo main > é")
	a.fails("sandbox_git_branch", in(args{"action": "checkout", "branchName": "é"}), "invalid reference")
	sh("git commit -qam main; git checkout -q topic; echo topic > é; git commit -qam topic; ! git merge main")
	a.call("sandbox_git_status", in(args{})).has(args{"hasConflicts": true, "conflictCount": 1}).says(`"name": "é"`)
	sh("git merge --abort; git checkout -q --detach")
	a.call("sandbox_git_status", in(args{})).has(args{"detached": true, "currentBranch": nil})
	a.fails("sandbox_git_pull", in(args{}), "git failed")
}
