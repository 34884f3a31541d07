package image_test

import (
	"net/http"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cubby/internal/storage/image"
	. "cubby/internal/storage/image/imagetest"
)

func pull(t *testing.T, registry image.Registry, reference string) (image.Image, string, error) {
	source, err := registry.Find(t.Context(), reference)
	if err != nil {
		return image.Image{}, "", err
	}
	edited := open(t, t.TempDir()).New()
	defer edited.Close()
	img, err := edited.AddOCI(t.Context(), source, func(string) {})
	return img, List(t, edited.Files), err
}

func wantError(t *testing.T, registry image.Registry, reference, want string) {
	t.Helper()
	if _, _, err := pull(t, registry, reference); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestPullTakesTheHostsPlatform(t *testing.T) {
	ours := OCI(t, v1.Config{Env: []string{"A=b=c", "EMPTY="}, User: "app", WorkingDir: "/srv"},
		[]Member{File("a", "1"), File("b", "2")}, []Member{File(".wh.a", ""), File("b", "3")})
	foreign, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "s390x"})
	Must(t, err)
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: foreign, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "s390x"}}},
		mutate.IndexAddendum{
			Add: ours, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}},
		})

	img, files, err := pull(t, image.Registry{}, Serve(t, index, nil))
	Must(t, err)
	want := image.Image{Env: map[string]string{"A": "b=c", "EMPTY": ""}, User: "app", Workdir: "/srv"}
	if files != "b=3" || !reflect.DeepEqual(img, want) {
		t.Errorf("got %s and %+v", files, img)
	}
	wantError(t, image.Registry{}, Serve(t, foreign, nil), "the image is for linux/s390x")
	wantError(t, image.Registry{}, "Not A Name", "not an image name")
}

type countingTransport struct{ requests atomic.Int32 }

func (c *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return http.DefaultTransport.RoundTrip(r)
}

func TestPullUsesTheCallersLoginAndTransport(t *testing.T) {
	reference := Serve(t, OCI(t, v1.Config{}, []Member{File("a", "1")}), func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != "dummy" {
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	wantError(t, image.Registry{}, reference, "401")

	var transport countingTransport
	_, files, err := pull(t,
		image.Registry{Auth: &authn.Basic{Username: "u", Password: "dummy"}, Transport: &transport}, reference)
	if err != nil || files != "a=1" || transport.requests.Load() == 0 {
		t.Errorf("got %q, %v after %d requests", files, err, transport.requests.Load())
	}
}

func TestPullRefusesALayerThatFailsItsDigest(t *testing.T) {
	layer := static.NewLayer(Tar(t, File("a", "good")), types.OCIUncompressedLayer)
	digest, err := layer.Digest()
	Must(t, err)
	img, err := mutate.AppendLayers(OCI(t, v1.Config{}), layer)
	Must(t, err)
	altered := Tar(t, File("a", "evil"))
	reference := Serve(t, img, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, digest.Hex) {
				_, _ = w.Write(altered)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	wantError(t, image.Registry{}, reference, "checksum")
}
