package qemu

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/microvm/vmm"
)

const (
	done = `{"return": {}}`
	// These responses are not sent: they trigger an action.
	hangUp, babble, holdState = "hang up", "babble", "hold the state"
)

func is(status string) string { return `{"return": {"status": "` + status + `"}}` }

// script holds the responses to each command, of which the last repeats. Any other command succeeds.
type script map[string][]string

// serve acts as QEMU until the client leaves, and returns the commands that it received.
func (s script) serve(conn *net.UnixConn) (received []string) {
	var state *os.File
	defer func() { conn.Close(); state.Close() }()
	_, _ = io.WriteString(conn, `{"QMP": {"capabilities": []}}`+"\r\n")
	for turns := map[string]int{}; ; {
		data, rights := make([]byte, 1024), make([]byte, 64)
		var request struct{ Execute string }
		n, rightsBytes, _, _, err := conn.ReadMsgUnix(data, rights)
		if err != nil || json.Unmarshal(data[:n], &request) != nil {
			return received
		}
		received = append(received, request.Execute)
		if messages, _ := unix.ParseSocketControlMessage(rights[:rightsBytes]); len(messages) > 0 {
			fds, _ := unix.ParseUnixRights(&messages[0])
			state = os.NewFile(uintptr(fds[0]), "state")
		}
		response := done
		if responses := s[request.Execute]; responses != nil {
			response = responses[min(turns[request.Execute], len(responses)-1)]
			turns[request.Execute]++
		}
		switch {
		case response == hangUp:
			return received
		case response == babble:
			for event := []byte(`{"event": "` + strings.Repeat("x", 64<<10) + `"}`); err == nil; {
				_, err = conn.Write(event)
			}
		case response == holdState:
			response = done
		case request.Execute == "migrate":
			_, _ = state.WriteString("the state")
			state.Close()
		}
		_, _ = io.WriteString(conn, `{"event": "STOP"}`+"\r\n"+response)
	}
}

func (s script) run(t *testing.T, timeout time.Duration, do func(vmm.Control) error) (received string, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	far := os.NewFile(uintptr(fds[1]), "qemu")
	conn, err := net.FileConn(far)
	if err := errors.Join(err, far.Close()); err != nil {
		t.Fatal(err)
	}
	commands := make(chan []string)
	go func() { commands <- s.serve(conn.(*net.UnixConn)) }()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	control, err := Monitor{}.Connect(ctx, os.NewFile(uintptr(fds[0]), "control"))
	if err == nil {
		err = errors.Join(do(control), control.Close())
	}
	return strings.Join(<-commands, " "), err
}

func save(control vmm.Control) error { return control.Save(io.Discard) }

func TestContinueWaitsForTheStateToBeRead(t *testing.T) {
	received, err := script{
		"query-status": {is("inmigrate"), is("finish-migrate"), is("paused")},
	}.run(t, time.Minute, vmm.Control.Continue)
	if err != nil || received != "qmp_capabilities migrate_cancel query-status query-status query-status cont" {
		t.Errorf("QEMU received %q, and the client got %v", received, err)
	}
}

func TestOnlyAFailedWriteIsAStall(t *testing.T) {
	for state, want := range map[string]bool{"io-error": true, "paused": false, "running": false, "postmigrate": false} {
		var got bool
		_, err := script{"query-status": {is(state)}}.run(t, time.Minute, func(c vmm.Control) (err error) {
			got, err = c.IsStalled()
			return err
		})
		if got != want || err != nil {
			t.Errorf("%s: got %v, %v", state, got, err)
		}
	}
}

func TestSaveCopiesTheStateAndWaitsForItsEnd(t *testing.T) {
	var state bytes.Buffer
	received, err := script{
		"query-migrate": {is("active"), is("completed")},
	}.run(t, time.Minute, func(c vmm.Control) error { return c.Save(&state) })
	if err != nil || state.String() != "the state" || !strings.HasSuffix(received, " migrate query-migrate query-migrate") {
		t.Errorf("QEMU received %q, and the client got %q, %v", received, &state, err)
	}
}

func TestFailuresAreNamedInOneShortLine(t *testing.T) {
	for _, test := range []struct {
		script script
		do     func(vmm.Control) error
		want   string
	}{
		{script{"qmp_capabilities": {hangUp}}, vmm.Control.Stop, "QEMU's qmp_capabilities: EOF"},
		{
			script{"stop": {`{"error": {"desc": "not now` + strings.Repeat("!", 1<<20) + `"}}`}},
			vmm.Control.Stop, "QEMU's stop: not now!",
		},
		{script{"stop": {"<html>"}}, vmm.Control.Stop, "QEMU's stop: invalid character"},
		{script{"stop": {`{"error": 5}`}}, vmm.Control.Stop, "QEMU's stop: json: cannot unmarshal"},
		{script{"stop": {babble}}, vmm.Control.Stop, "QEMU's stop: it has said more than 16 MB"},
		{script{"query-status": {`{"return": []}`}}, vmm.Control.Continue, "QEMU's query-status: json: cannot unmarshal"},
		{script{"migrate": {`{"error": {"desc": "a device forbids it"}}`}}, save, "QEMU's migrate: a device forbids it"},
		{script{"query-migrate": {`{"return": {"status": "failed", "error-desc": "no room"}}`}}, save, "(failed): no room"},
		{script{"query-migrate": {is("active"), is("cancelled")}}, save, "could not save"},
		{script{"query-migrate": {is("active"), done}}, save, "could not save"},
	} {
		_, err := test.script.run(t, time.Minute, test.do)
		if err == nil || !strings.Contains(err.Error(), test.want) || len(err.Error()) > 600 ||
			strings.Contains(err.Error(), "\n") {
			t.Errorf("want %q, got %.700v", test.want, err)
		}
	}
}

func TestAStallEndsWithTheContext(t *testing.T) {
	for _, stall := range []script{
		{"qmp_capabilities": {""}}, {"getfd": {`{"return": {`}},
		{"migrate": {holdState}}, {"query-migrate": {is("active")}},
	} {
		if _, err := stall.run(t, 50*time.Millisecond, save); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%q: got %v", stall, err)
		}
	}
}

func FuzzOnlyACompletedSaveSucceeds(f *testing.F) {
	for _, response := range []string{is("completed"), is("failed"), done, `{"return": null}`, `{"error": {}}`, "[1", "\x00"} {
		f.Add(response)
	}
	f.Fuzz(func(t *testing.T, response string) {
		_, err := script{"query-migrate": {response}}.run(t, 50*time.Millisecond, save)
		if err == nil && !strings.Contains(response, "completed") && !strings.Contains(response, `\u`) ||
			err != nil && len(err.Error()) > 2500 {
			t.Errorf("got %v", err)
		}
	})
}
