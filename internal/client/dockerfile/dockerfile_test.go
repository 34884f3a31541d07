package dockerfile

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const sample = `# syntax=docker/dockerfile:1
ARG TAG=3.13
FROM python:${TAG} AS only
ARG TAG
ARG TOKEN
ENV A="x y" PATH="/opt/${TAG%.*}/bin:$PATH" \
    # A comment in the middle.
    PRICE='$5'
ENV OLD style value
WORKDIR /srv/$TAG
COPY --chown=user --chmod=755 a b/ ./
RUN echo one \
 && echo two
RUN <<EOF
echo "$A"
EOF
RUN ["echo", "it's"]
USER user
EXPOSE 80
ENTRYPOINT ["python3", "-m"]
CMD ["http.server"]
HEALTHCHECK CMD curl localhost:8000
`

func parse(t *testing.T, text string, arguments map[string]string) File {
	t.Helper()
	file, err := Parse(strings.NewReader(text), arguments)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func TestParse(t *testing.T) {
	file := parse(t, sample, map[string]string{"TOKEN": "a$b"})
	var got []string
	for _, step := range file.Steps {
		got = append(got, fmt.Sprintf("%d %s %q%s", step.Line, step.Type, step.Args, strings.Join(step.Sources, "+")))
	}
	want := []string{
		`0 USER ["root"]`, `0 WORKDIR ["/"]`, `4 ARG ["TAG" "3.13"]`, `5 ARG ["TOKEN" "a\\$b"]`,
		`6 ENV ["A" "x y" "PATH" "/opt/3/bin:$PATH" "PRICE" "\\$5"]`, `9 ENV ["OLD" "style value"]`, `10 WORKDIR ["/srv/3.13"]`,
		`11 COPY ["" "./" "user" "755"]a+b/`, `12 RUN ["echo one  && echo two"]`, `14 RUN ["echo \"$A\"\n"]`,
		`17 RUN ["echo 'it'\\''s'"]`, `18 USER ["user"]`,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
	if file.From != "python:3.13" || file.StartCmd != "python3 -m http.server" ||
		file.ReadyCmd != "curl localhost:8000" || len(file.Notes) != 1 {
		t.Errorf("got %+v", file)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	lower := sample
	for _, word := range strings.Fields("ARG FROM AS ENV WORKDIR COPY RUN USER EXPOSE ENTRYPOINT CMD HEALTHCHECK") {
		lower = strings.ReplaceAll(lower, word+" ", strings.ToLower(word)+" ")
	}
	want := parse(t, sample, nil)
	for name, text := range map[string]string{
		"CRLF": crlf, "BOM": "\ufeff" + sample, "UTF-16": utf16, "lower case": lower,
		"no last newline": strings.TrimSpace(sample),
	} {
		if got := parse(t, text, nil); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"FROM a\n\nVOLUME /data":               `line 3: the instruction "VOLUME" is not supported`,
		"FROM a\nrunn x":                       `line 2: the instruction "runn"`,
		"FROM a\nFROM b":                       "line 2: a second FROM",
		"RUN x":                                "line 1: RUN comes before FROM",
		"FROM a\nRUN --mount=type=secret x":    "line 2: RUN --mount is not supported",
		"FROM a\nCOPY --from=b x y":            "line 2: COPY --from is not supported",
		"FROM a\nCOPY --chmod=u+x x y":         "line 2: --chmod needs an octal mode",
		"FROM a\nADD https://example.test/x y": "line 2: ADD of a URL",
		"FROM a\nENV A=${PATH%:*}":             "line 2: $PATH may come from the image",
		"FROM a\nENV A=$HOME\nCOPY $A b":       "line 3: $A depends on the image",
		"FROM a\nENV A":                        "line 2: ENV must have two arguments",
		"FROM a\nRUN <<EOF\nx":                 "line 2: unterminated heredoc",
		"FROM a\nRUN echo caf\xe9":             "line 2: this is not UTF-8",
		"FROM scratch":                         "line 1: FROM needs an image that has bash",
		"ARG A":                                "no FROM",
		"":                                     "no instructions",
	} {
		if _, err := Parse(strings.NewReader(text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	_, err := Parse(strings.NewReader("FROM a"), map[string]string{"TYPO": "1"})
	if err == nil || !strings.Contains(err.Error(), "no ARG for TYPO") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("FROM a\nSHELL [\"sh\"]\nCMD []\nCOPY [\"a\"]\nENV a=${b:+c}\nRUN <<-A cat\n\tx\n\tA")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := Parse(strings.NewReader(text), nil); err == nil && (file.From == "" || len(file.Steps) < 2) {
			t.Errorf("got %+v", file)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPack(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		".dockerignore": "\ufeff# Saved on Windows\r\n**/*.log\r\nsecret\r\n!secret/public\r\n",
		"a.txt":         "a", "[id].js": "id", "src/b.txt": "b", "src/debug.log": "", "secret/key": "k", "secret/public": "p",
	} {
		must(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	must(t, os.Symlink("b.txt", filepath.Join(dir, "src", "link")))
	must(t, os.Symlink(t.TempDir(), filepath.Join(dir, "outside")))
	files, err := OpenContext(dir, filepath.Join(dir, "Dockerfile"))
	must(t, err)
	defer files.Close()

	for sources, want := range map[string]string{
		"a.txt": "a.txt: a.txt", "/src/b.txt": "b.txt: b.txt", "[id].js": "[id].js: [id].js", "src/link": "link: link",
		"src": ".: . b.txt link", "*.txt src/*.txt none*": ".: a.txt b.txt", "secret": ".: public",
		"secret/key": "leaves it out", "missing": "is not in", "../up": "lies outside", "outside": "escapes",
	} {
		bundle, err := files.Pack(strings.Fields(sources))
		if err != nil {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", sources, err, want)
			}
			continue
		}
		var archive bytes.Buffer
		must(t, bundle.Write(&archive))
		got := bundle.Source + ":"
		for members := tar.NewReader(&archive); ; {
			header, err := members.Next()
			if err != nil {
				break
			}
			got += " " + header.Name
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", sources, got, want)
		}
	}

	first, err := files.Pack([]string{"a.txt"})
	must(t, err)
	must(t, os.Chtimes(filepath.Join(dir, "a.txt"), time.Time{}, time.Unix(1, 0)))
	if touched, _ := files.Pack([]string{"a.txt"}); touched.Hash != first.Hash {
		t.Error("a file's time changed its hash")
	}
	must(t, os.WriteFile(filepath.Join(dir, "a.txt"), []byte("A"), 0o644))
	if edited, _ := files.Pack([]string{"a.txt"}); edited.Hash == first.Hash || first.Write(io.Discard) == nil {
		t.Error("an edit went unnoticed")
	}
}
