package backend

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// Bucket is the name of a Seaweed's only bucket.
	Bucket = "cubby"
	// KeyID and Key are its credentials.
	KeyID = "dummy"
	Key   = "dummy-key"
)

// Seaweed is an S3 server that checks signatures.
type Seaweed struct {
	process
	// Client reaches the server from any namespace.
	Client *minio.Client
}

// StartSeaweed starts a server with an empty bucket. Close it even after an error.
func StartSeaweed(ctx context.Context, place Place) (s *Seaweed, err error) {
	s = new(Seaweed)
	if s.process, err = newProcess(place, "weed", "8333", syscall.SIGKILL); err != nil {
		return s, err
	}
	identities := fmt.Sprintf(`{"identities": [{"name": "cubby", "credentials": [{"accessKey": %q, "secretKey": %q}], `+
		`"actions": ["Admin"]}]}`, KeyID, Key)
	if err := os.WriteFile(filepath.Join(s.dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return s, err
	}
	s.Client, err = minio.New(s.Address(), &minio.Options{
		Creds:     credentials.NewStaticV4(KeyID, Key, ""),
		Transport: &http.Transport{DialContext: s.Dial, DisableKeepAlives: true}, Region: "us-east-1", MaxRetries: 1,
	})
	if err != nil {
		return s, err
	}
	return s, s.Start(ctx)
}

// Start starts the server on its existing data, as after a Crash.
func (s *Seaweed) Start(ctx context.Context) error {
	program, err := os.Open(s.program)
	if err != nil {
		return err
	}
	defer program.Close()
	// SeaweedFS puts sockets of fixed names in /tmp, so it gets a private /tmp. That may hide the program's path.
	cmd := exec.Command("sh", "-c", `mount -t tmpfs tmpfs /tmp && exec /proc/self/fd/3 "$@"`, "sh", "server",
		"-dir="+s.dir, "-ip="+s.IP,
		"-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=0",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0")
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{program}, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	return s.start(ctx, cmd, func(ctx context.Context) error {
		_ = s.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // It may exist, and the next step shows whether it does.
		_, err := s.Client.PutObject(ctx, Bucket, "ready", strings.NewReader("ready"), int64(len("ready")),
			minio.PutObjectOptions{})
		return err
	})
}

// Stall leaves every request unanswered, until carryOn is called.
func (s *Seaweed) Stall() (carryOn func() error, err error) {
	return func() error { return s.running.Signal(syscall.SIGCONT) }, s.running.Signal(syscall.SIGSTOP)
}

// URL returns the URL of a prefix in the bucket, as --blob-url takes it.
func (s *Seaweed) URL(prefix string) string {
	return "s3://" + Bucket + "/" + prefix + "?endpoint=http://" + s.Address()
}

// Env returns the variables that hold the credentials.
func (*Seaweed) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + KeyID, "AWS_SECRET_ACCESS_KEY=" + Key}
}
