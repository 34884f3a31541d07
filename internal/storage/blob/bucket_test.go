//go:build cluster

package blob

import (
	"strings"
	"testing"

	"cubby/internal/bench/backend/backendtest"
)

func TestMain(m *testing.M) { backendtest.Main(m) }

func TestBucket(t *testing.T) {
	address := backendtest.Bucket(t)
	bucket, err := OpenBucket(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	checkBlobsAreWholeOrAbsent(t, bucket)

	if _, err := OpenBucket(t.Context(), strings.Replace(address, "//cubby/", "//absent/", 1)); err == nil ||
		!strings.Contains(err.Error(), "create it") {
		t.Errorf("a bucket that does not exist gave %v", err)
	}
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	if _, err := OpenBucket(t.Context(), address); err == nil || !strings.Contains(err.Error(), "AWS_SECRET_ACCESS_KEY") {
		t.Errorf("a wrong key gave %v", err)
	}
}
