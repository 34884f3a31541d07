package egress

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"cubby/internal/host/egress/mask"
)

const packedSecret = "QZ~sword-fish"

func gzipped(content []byte) []byte {
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.HuffmanOnly)
	_, _ = packer.Write(content)
	packer.Close()
	return packed.Bytes()
}

func filler(length int) []byte {
	content := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	for i := range content {
		content[i] = 'a' + content[i]%26
	}
	return content
}

func fetchLabelledGzip(t *testing.T, path string, body []byte, sized bool) (http.Header, []byte, error) {
	response := fetchMasked(t, packedSecret, path, http.Header{}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("X-Amz-Checksum-Crc32", "sum")
		w.Header().Set("X-Goog-Hash", "sum")
		if sized {
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		}
		_, _ = w.Write(body)
	})
	got, err := io.ReadAll(response.Body)
	return response.Header, got, err
}

func TestACompressedFileArrivesAsItWasSent(t *testing.T) {
	small, large := gzipped(filler(100)), gzipped(filler(2<<20))
	for name, body := range map[string][]byte{
		"small": small, "large": large, "two members": slices.Concat(large, small),
		"padded": slices.Concat(small, make([]byte, 1<<20)), "mislabelled": filler(10_000),
	} {
		for path, sized := range map[string]bool{"/object": true, "/a.tar.gz": false} {
			header, got, err := fetchLabelledGzip(t, path, body, sized)
			if err != nil || !bytes.Equal(got, body) || header.Get("Content-Encoding") != "gzip" ||
				header.Get("X-Goog-Hash") == "" {
				t.Errorf("%s, as %s, gave %d of %d bytes, %v, %v", name, path, len(got), len(body), header, err)
			}
		}
	}
}

func TestOnlyAnArchiveIsPassedInCompressedRanges(t *testing.T) {
	for kind, want := range map[string]string{"application/gzip": "206 bytes 2-4/10 234", "text/plain": "502 whole "} {
		host := func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.Header().Set("Content-Type", kind)
			serves("0123456789")(w, r)
		}
		if got := outcome(behindMask(mask.New(packedSecret), host), "GET", "bytes=2-4"); got != want {
			t.Errorf("%s gave %q", kind, got)
		}
	}
}

func TestASecretEarlyInACompressedFileIsMasked(t *testing.T) {
	content := slices.Concat(filler(100_000), []byte(packedSecret), filler(1<<20))
	header, got, err := fetchLabelledGzip(t, "/a.gz", gzipped(content), true)
	if err != nil || !bytes.Equal(got, bytes.Replace(content, []byte(packedSecret), []byte("*************"), 1)) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	for _, name := range []string{"Content-Encoding", "X-Amz-Checksum-Crc32", "X-Goog-Hash"} {
		if header.Get(name) != "" {
			t.Errorf("%s is left", name)
		}
	}
}

func TestACompressedFileIsCutBeforeALateSecret(t *testing.T) {
	for at := 1<<20 - 6; at < 1<<20+160<<10; at += 16 << 10 {
		_, got, err := fetchLabelledGzip(t, "/a.gz",
			gzipped(slices.Concat(filler(at), []byte(packedSecret), filler(200_000))), false)
		if err == nil {
			t.Fatal("the body seems whole")
		}
		unpacker, err := gzip.NewReader(bytes.NewReader(got))
		if err != nil {
			t.Fatal(err)
		}
		if content, _ := io.ReadAll(unpacker); len(content) > at {
			t.Errorf("%d bytes can be decoded, and the secret is at %d", len(content), at)
		}
	}
}
