package mcp

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/rest"
)

// splitAtNotice returns the text around a truncation notice, and the offset that the notice names.
func splitAtNotice(t *testing.T, text string) (head, tail string, offset int) {
	t.Helper()
	parts := regexp.MustCompile(`(?s)^(.*)\n\[\.\.\. [^\n]* offset (\d+)[^\n]* \.\.\.\]\n(.*)$`).FindStringSubmatch(text)
	if parts == nil {
		t.Fatalf("no notice with an offset in %.200q", text)
	}
	offset, _ = strconv.Atoi(parts[2])
	return parts[1], parts[3], offset
}

func TestCreateAndList(t *testing.T) {
	api := newFakeAPI()
	request := api.reply("POST /api/sandboxes", rest.Sandbox{SandboxID: runningID})
	api.reply("GET /v2/sandboxes", make([]rest.SandboxDetail, maxEntries+5))
	c := connectTo(t, api)

	var made created
	c.mustCall("sandbox_create", args{"timeoutMs": 1500}, &made)
	if body := <-request; !strings.Contains(body, `"timeout":2`) {
		t.Errorf("the timeout was not rounded up to seconds: %s", body)
	}
	if made.SandboxID != runningID || made.TemplateID != "base" || !strings.HasPrefix(made.GitAuth, "not configured") {
		t.Errorf("got %+v", made)
	}

	var first, second sandboxList
	c.mustCall("sandbox_list", args{}, &first)
	c.mustCall("sandbox_list", args{"offset": first.NextOffset}, &second)
	if len(first.Sandboxes) != maxEntries || first.Omitted != 5 || len(second.Sandboxes) != 5 || second.Omitted != 0 {
		t.Errorf("got pages of %d and %d", len(first.Sandboxes), len(second.Sandboxes))
	}
}

func TestFailedCommandReturnsItsOutput(t *testing.T) {
	api := newFakeAPI()
	api.jobs.stdout, api.jobs.exitCode = "partial\n", 3
	c := connectTo(t, api)
	var ran execution
	// An error result has no structured content, so the output must be in its text.
	text, isError := c.call("sandbox_exec", args{"sandboxId": runningID, "command": "x"}, nil)
	if json.Unmarshal([]byte(text), &ran) != nil || !isError || ran != (execution{ExitCode: 3, Stdout: "partial\n"}) {
		t.Errorf("got %s, as an error: %v", text, isError)
	}
	// Nothing was cut, so the log is not kept.
	c.wantError("sandbox_process_output", args{"sandboxId": runningID, "pid": jobPID}, "not found")
}

func TestTruncatedOutputCanBeReadAndSearched(t *testing.T) {
	api := newFakeAPI()
	// The prefix puts every cut inside a character.
	whole := "123" + numberedLines(15_000)
	api.jobs.stdout = whole
	c := connectTo(t, api)
	var ran execution
	c.mustCall("sandbox_exec", args{"sandboxId": runningID, "command": "x"}, &ran)
	read, tail, offset := splitAtNotice(t, ran.Stdout)
	if offset != len(read) || offset == streamHeadBytes || !strings.HasSuffix(whole, tail) || len(read+tail) > maxStreamBytes {
		t.Fatalf("got a head of %d bytes, a tail of %d and offset %d", len(read), len(tail), offset)
	}
	for offset < len(whole) {
		var page output
		c.mustCall("sandbox_process_output", args{"sandboxId": runningID, "pid": ran.PID, "offset": offset}, &page)
		if page.Stdout == "" || page.Running {
			t.Fatalf("at offset %d: %+v", offset, page)
		}
		read, offset = read+page.Stdout, int(page.NextOffset)
	}
	if read != whole {
		t.Errorf("the pages hold %d bytes, and differ from the %d that were printed", len(read), len(whole))
	}

	var found output
	c.mustCall("sandbox_process_output", args{"sandboxId": runningID, "pid": ran.PID, "pattern": "0007000"}, &found)
	if want := fmt.Sprintf("%d:line 0007000 €😀\n", strings.Index(whole, "line 0007000")); found.Stdout != want {
		t.Errorf("got %q, want %q", found.Stdout, want)
	}
}

func TestLargeFileCanBeReadInParts(t *testing.T) {
	c := connectTo(t, newFakeAPI())
	whole := "123" + numberedLines(20_000)
	c.mustCall("sandbox_file_write", args{"sandboxId": runningID, "path": "big", "content": whole}, nil)
	read, tail, offset := splitAtNotice(t, c.mustCall("sandbox_file_read", args{"sandboxId": runningID, "path": "big"}, nil))
	for offset > 0 {
		var part content
		c.mustCall("sandbox_file_read", args{"sandboxId": runningID, "path": "big", "offset": offset, "limit": 99_999}, &part)
		read, offset = read+part.Content, int(part.NextOffset)
	}
	if read != whole || !strings.HasSuffix(whole, tail) {
		t.Errorf("the parts hold %d bytes, and differ from the file of %d", len(read), len(whole))
	}
	c.wantError("sandbox_file_read", args{"sandboxId": runningID, "path": "big", "offset": len(whole) + 1}, "past the end")
}

func TestEdit(t *testing.T) {
	api := newFakeAPI()
	c := connectTo(t, api)
	for _, test := range []struct {
		before, oldText string
		all             bool
		after, failure  string
	}{
		{"a b c", "b", false, "a X\nY c", ""},
		{"b b", "b", true, "X\nY X\nY", ""},
		{"a\r\nb\r\n", "a\nb", false, "X\r\nY\r\n", ""},
		{"b b", "b", false, "b b", "2 times"},
		{"bbb", "bb", false, "bbb", "2 times"},
		{"a", "b", false, "a", "does not hold oldText"},
	} {
		api.files.Store("f", test.before)
		edit := args{"sandboxId": runningID, "path": "f", "oldText": test.oldText, "newText": "X\nY", "replaceAll": test.all}
		text, isError := c.call("sandbox_file_edit", edit, nil)
		if api.file("f") != test.after || isError != (test.failure != "") || !strings.Contains(text, test.failure) {
			t.Errorf("%+v: got %q and %s", test, api.file("f"), text)
		}
	}
}

func TestLongCellOutputGoesToAFile(t *testing.T) {
	api := newFakeAPI()
	whole := numberedLines(10_000)
	api.HandleFunc("POST /execute", func(w http.ResponseWriter, _ *http.Request) {
		for _, event := range []interpreterapi.Event{
			{Type: interpreterapi.TypeStdout, Text: &whole},
			{Type: interpreterapi.TypeResult, Text: new("42")},
			{Type: interpreterapi.TypeEnd},
		} {
			_ = json.NewEncoder(w).Encode(event)
		}
	})
	var cell cellOutcome
	connectTo(t, api).mustCall("sandbox_run_code", args{"sandboxId": runningID, "code": "x"}, &cell)
	head, _, offset := splitAtNotice(t, cell.Stdout)
	saved := api.file(regexp.MustCompile(`/tmp/\S+`).FindString(cell.Stdout))
	if saved != whole || head != whole[:offset] || fmt.Sprint(cell.Results) != "[42]" {
		t.Errorf("got a file of %d bytes, offset %d and results %q", len(saved), offset, cell.Results)
	}
}

func TestExecuteCountsWhatTheServerOmitted(t *testing.T) {
	api := newFakeAPI()
	half := strings.Repeat("x", maxStreamBytes)
	api.reply("POST /api/execute", rest.ExecuteResponse{
		Stdout: half + "\n[500 bytes omitted]\n" + half, StdoutOmittedBytes: 500,
		Artifacts: []rest.ExecuteFile{
			{Path: "small", Content: "ok", Encoding: rest.ExecuteEncodingText},
			{Path: "large", Content: strings.Repeat("A", maxFileBytes), Encoding: rest.ExecuteEncodingBase64},
		},
	})
	var ran executeOutcome
	connectTo(t, api).mustCall("execute_in_sandbox", args{"command": "x"}, &ran)
	if !strings.Contains(ran.Stdout, "100500 of 200500 bytes omitted") {
		t.Errorf("got the notice %q", strings.Trim(ran.Stdout, "x"))
	}
	if len(ran.Artifacts) != 1 || len(ran.ArtifactsOmitted) != 1 || ran.ArtifactsOmitted[0].Path != "large" {
		t.Errorf("got %d artifacts, and omitted %v", len(ran.Artifacts), ran.ArtifactsOmitted)
	}
}
