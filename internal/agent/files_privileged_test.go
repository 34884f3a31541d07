//go:build privileged

package agent

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"cubby/internal/proto/filesystempb"
)

func TestMakeMoveListAndRemove(t *testing.T) {
	a := startAgent(t)
	a.equal(must(a, a.files.MakeDir, &filesystempb.MakeDirRequest{Path: "a/b"}).GetEntry().GetOwner(), "user")
	a.run(`touch a/b/file a/$'\xff' z; ln -s a link`)
	failsWith(a, connect.CodeAlreadyExists, a.files.MakeDir, &filesystempb.MakeDirRequest{Path: "a"})
	failsWith(a, connect.CodeInvalidArgument, a.files.MakeDir, &filesystempb.MakeDirRequest{Path: "z"})
	a.equal(a.list("", 0), []string{"a", "link", "z"})
	a.equal(a.list("", 3), []string{"a", "a/b", "a/b/file", "a/\ufffd", "link", "z"})
	a.equal(a.list("link", 1), []string{"link/b", "link/\ufffd"})
	failsWith(a, connect.CodeInvalidArgument, a.files.ListDir, &filesystempb.ListDirRequest{Path: "z"})
	failsWith(a, connect.CodeNotFound, a.files.ListDir, &filesystempb.ListDirRequest{Path: "missing"})

	failsWith(a, connect.CodeNotFound, a.files.Move, &filesystempb.MoveRequest{Source: "missing", Destination: "unmade/x"})
	must(a, a.files.Move, &filesystempb.MoveRequest{Source: "z", Destination: "new/deep/z"})
	a.run("rm -r new")
	failsWith(a, connect.CodeInvalidArgument, a.files.Remove, &filesystempb.RemoveRequest{})
	for _, path := range []string{"link", "a/b", "missing"} {
		must(a, a.files.Remove, &filesystempb.RemoveRequest{Path: path})
	}
	a.equal(a.list("", 3), []string{"a", "a/\ufffd"})
}

func form(namesAndContents ...string) string {
	var body strings.Builder
	for i := 0; i < len(namesAndContents); i += 2 {
		const part = "--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"%s\"\r\n\r\n%s\r\n"
		fmt.Fprintf(&body, part, namesAndContents[i], namesAndContents[i+1])
	}
	return body.String() + "--B--\r\n"
}

func (a *testAgent) postForm(query, body string) string {
	status, _, received := a.request("POST", "/files"+query, strings.NewReader(body), "Content-Type",
		"multipart/form-data; boundary=B")
	return fmt.Sprint(status, " ", received)
}

func TestFormUpload(t *testing.T) {
	a := startAgent(t)
	a.contains(a.postForm("", form("a/b/отчёт %22q%22", large, "empty", "")),
		`{"name":"empty","path":"`+a.path("empty")+`","type":"file"}]`)
	a.equal(a.get(`a/b/отчёт "q"`), large)
	a.run("rm -r a; echo > empty")
	a.contains(a.postForm("?path="+a.path("named")+"&username=root", form("blob", "x")), "200 ")
	a.equal(a.stat("named").GetOwner(), "root")

	a.contains(a.postForm("", form("twice", "1", "./twice", "2")), "400 ")
	a.contains(a.postForm("", form()), "400 ")
	a.contains(a.postForm("", form("~", "x")), "is a directory")
	a.contains(a.postForm("", form("named/below", "x")), "is not a directory")
	a.contains(a.postForm("?username=nobody", form("f", "x")), `401 {"code":401,"message":`)
	a.contains(a.postForm("", strings.TrimSuffix(form("cut", "content"), "\r\n--B--\r\n")), "400 ")
	a.equal(a.exists("cut"), false)
}

func TestOverwriteKeepsModeAndLinks(t *testing.T) {
	a := startAgent(t)
	a.run("echo old > alone; echo old > shared; chmod 750 alone shared; ln shared hard; ln -s alone soft; ln -s made dangling")
	for _, content := range []string{"longer than before", large, "s", ""} {
		for written, seen := range map[string]string{"soft": "alone", "hard": "shared", "dangling": "made"} {
			a.upload(written, content)
			a.equal(a.get(seen), content)
		}
		a.equal(a.run("stat -c %a alone shared; ls -A | wc -l"), "750\n750\n6\n")
	}
}

func TestUploadToAFullDiskChangesNothing(t *testing.T) {
	a := startAgent(t)
	a.mountDisk("disk", "64k")
	a.put("disk/old", "precious")
	for _, name := range []string{"disk/old", "disk/new"} {
		for _, content := range []string{large[:100000], large} {
			status, _ := a.tryUpload(name, content)
			a.equal(status, http.StatusInsufficientStorage)
			a.equal(a.run("ls -A disk; cat disk/old"), "old\nprecious")
		}
	}
}
