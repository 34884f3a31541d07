package bench

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

func measureTransfer(r *rig) {
	sandbox := r.startServer("--pool-size=0").create()
	content := make([]byte, r.scaled(100)<<20)
	rand.Read(content)

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	plain := &http.Server{
		ReadHeaderTimeout: time.Minute,
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(content) }),
	}
	go func() { _ = plain.Serve(listener) }()
	defer plain.Close()

	const inside = "/home/user/payload"
	// Every copy makes a new file; removing the previous file is off the clock.
	toDisk := func(open func() io.ReadCloser) trial {
		path := filepath.Join(r.dir, "payload")
		return func() time.Duration {
			took := timed(func() { save(path, open, len(content)) })()
			check(os.Remove(path))
			return took
		}
	}
	upload := func() time.Duration {
		check(sandbox.Remove(r.ctx, inside))
		r.sleep(10 * settleTime)
		return timed(func() { check(sandbox.Upload(r.ctx, inside, bytes.NewReader(content))) })()
	}
	samples := r.interleave(r.slowRounds(), upload,
		toDisk(func() io.ReadCloser { return must(sandbox.Download(r.ctx, inside)) }),
		toDisk(func() io.ReadCloser {
			response, err := http.Get("http://" + listener.Addr().String())
			check(err)
			return response.Body
		}))
	const against = "loopback HTTP copy to disk"
	work := fmt.Sprintf("%d MB file ", len(content)>>20)
	r.report(compare(work+"in", samples[0], against, samples[2], 3), compare(work+"out", samples[1], against, samples[2], 3))
}

func save(path string, open func() io.ReadCloser, size int) {
	file := must(os.Create(path))
	defer file.Close()
	body := open()
	defer body.Close()
	copied := must(io.Copy(file, body))
	expect(copied == int64(size), "%d bytes came of %d", copied, size)
}
