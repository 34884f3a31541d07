package jupyter

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func frame(flags byte, body string) []byte {
	if len(body) > 255 {
		return append(binary.BigEndian.AppendUint64([]byte{flags | longFlag}, uint64(len(body))), body...)
	}
	return append([]byte{flags, byte(len(body))}, body...)
}

func wire(kind, content string) []byte {
	var all []byte
	for _, part := range []string{"topic", delimiter, "", `{"msg_type":"` + kind + `"}`, `{"msg_id":"p"}`, "{}"} {
		all = append(all, frame(moreFlag, part)...)
	}
	return append(all, frame(0, content)...)
}

func TestAMessageOverTheLimitIsSkipped(t *testing.T) {
	in := bufio.NewReader(bytes.NewReader(slices.Concat(
		wire("stream", `{"text":"`+strings.Repeat("x", 1000)+`"}`),
		frame(commandFlag, "\x04PING"),
		wire("error", `{"data":[],"ename":"E"}`),
	)))
	next := func() Message {
		frames, err := readFrames(in, 500)
		message, ok := decode(frames)
		if err != nil || !ok {
			t.Fatal(frames, err)
		}
		return message
	}
	if first := next(); !first.TooLarge || first.Type != "stream" || first.Parent != "p" {
		t.Errorf("got %+v", first)
	}
	if second := next(); second.TooLarge || second.ErrorName != "E" {
		t.Errorf("got %+v", second)
	}
}

func TestAMessageInsideAnotherIsNoticed(t *testing.T) {
	outer := wire("stream", `{"text":"`+strings.Repeat("x", 1000)+`"}`)
	in := bufio.NewReader(bytes.NewReader(slices.Insert(outer, 500, wire("status", "{}")...)))
	_, _ = readFrames(in, MaxMessageBytes)
	if _, err := readFrames(in, MaxMessageBytes); !errors.Is(err, errFraming) {
		t.Errorf("got %v", err)
	}
}

func TestPipedLinesThatAreCutOrTooLong(t *testing.T) {
	text := func(size int) string { return `stream {"text":"` + strings.Repeat("x", size) + `"}` }
	lines := []string{"", text(50), "", text(50)[:30], "str", text(500), "", `error {"data":[],"ename":"E"}`, ""}
	in := bufio.NewReaderSize(strings.NewReader(strings.Join(lines, "\n")), 16)
	var got []Message
	for {
		message, err := readPiped(in, 100)
		if err != nil {
			break
		}
		got = append(got, message)
	}
	if len(got) != 3 || len(got[0].Text) != 50 || !got[1].TooLarge || got[1].Type != "stream" || got[2].ErrorName != "E" {
		t.Errorf("got %+v", got)
	}
}

func FuzzReadFrames(f *testing.F) {
	f.Add(wire("stream", `{"text":"a"}`))
	f.Add([]byte("\x02\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 200
		frames, _ := readFrames(bufio.NewReader(bytes.NewReader(data)), limit)
		if size := len(slices.Concat(frames...)); size > limit || len(frames) > maxFrames {
			t.Fatalf("kept %d bytes in %d frames", size, len(frames))
		}
		decode(frames)
	})
}

func TestFindSpecs(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"venv/bin/python3": "",
		"venv/share/jupyter/kernels/python3/kernel.json": `{"language":"python","argv":["python","-f","{connection_file}"]}`,
		"venv/share/jupyter/kernels/cut/kernel.json":     `{"language":`,
		"venv/share/jupyter/kernels/README":              "",
		"home/.local/share/jupyter/kernels/r/kernel.json": "\ufeff{\r\n" +
			`"language":"R","argv":["{resource_dir}/r"],"env":{"A":"${HOME}/a"}}`,
	} {
		path := filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(text), 0o644) != nil {
			t.Fatal("cannot write", path)
		}
	}
	env := map[string]string{"HOME": root + "/home", "PATH": root + "/venv/bin"}
	specs, err := FindSpecs(env)
	if len(specs) < 2 || err == nil || !strings.Contains(err.Error(), "cut/kernel.json") || strings.Contains(err.Error(),
		"README") {
		t.Fatalf("got %+v, %v", specs, err)
	}
	got := []string{specs[0].Language, specs[0].Environment(env)["A"]}
	got = slices.Concat(got, specs[0].Command("c"), specs[1].Command("c"))
	want := []string{
		"r", root + "/home/a", root + "/home/.local/share/jupyter/kernels/r/r", root + "/venv/bin/python3", "-f", "c",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHandshake(t *testing.T) {
	greeting := func(version, mechanism string) []byte {
		text := "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f" + version + mechanism
		return append([]byte(text), make([]byte, greetingBytes-len(text))...)
	}
	ready := frame(commandFlag, "\x05READY\x0bSocket-Type\x00\x00\x00\x06ROUTER")
	for name, test := range map[string]struct {
		peer []byte
		ok   bool
	}{
		"a peer of ZMTP 3.1": {slices.Concat(greeting("\x03\x01", "NULL"), ready, frame(0, "next")), true},
		"an older peer":      {slices.Concat(greeting("\x01\x00", "NULL"), ready), false},
		"encryption":         {slices.Concat(greeting("\x03\x00", "CURVE"), ready), false},
		"a refusal":          {slices.Concat(greeting("\x03\x00", "NULL"), frame(commandFlag, "\x05ERROR\x02no")), false},
		"a hang-up":          {greeting("\x03\x00", "NULL"), false},
	} {
		conn := new(recordingConn)
		s := &socket{conn, bufio.NewReader(bytes.NewReader(test.peer))}
		if err := s.handshake("DEALER", "me"); (err == nil) != test.ok {
			t.Fatalf("%s gives %v", name, err)
		}
		if !test.ok {
			continue
		}
		if frames, err := readFrames(s.in, 100); err != nil || string(frames[0]) != "next" {
			t.Errorf("the first message is %q, %v", frames, err)
		}
		long := strings.Repeat("x", 256)
		err := s.send([]byte("a"), []byte(long))
		want := slices.Concat(frame(commandFlag, "\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER\x08Identity\x00\x00\x00\x02me"),
			frame(moreFlag, "a"), frame(0, long))
		if got := conn.written[greetingBytes:]; err != nil || !bytes.Equal(got, want) {
			t.Errorf("sent %q, %v", got, err)
		}
	}
}

type recordingConn struct {
	net.Conn
	written []byte
}

func (c *recordingConn) Write(data []byte) (int, error) {
	c.written = append(c.written, data...)
	return len(data), nil
}
