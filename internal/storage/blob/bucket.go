package blob

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"golang.org/x/time/rate"

	"cubby/internal/util/apierr"
)

const (
	// partBytes is the most that an upload holds in memory. S3 takes 10,000 parts.
	partBytes       = 16 << 20
	dialTimeout     = 5 * time.Second
	responseTimeout = 20 * time.Second
	tries           = 3
)

// Bucket is a Store in S3, or in anything that speaks its protocol.
type Bucket struct {
	client       minio.Core
	name, prefix string
}

// OpenBucket takes s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME], and checks that the bucket exists.
// Its credentials are those of AWS's variables and file, or else the role of the machine or pod.
func OpenBucket(ctx context.Context, address string) (*Bucket, error) {
	place, err := parseBucketURL(address)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{Timeout: dialTimeout}).DialContext
	transport.ResponseHeaderTimeout, transport.MaxIdleConnsPerHost, transport.DisableCompression = responseTimeout, 32, true
	client, err := minio.NewCore(place.endpoint.Host, &minio.Options{
		Creds: credentials.NewChainCredentials([]credentials.Provider{
			new(credentials.EnvAWS), new(credentials.FileAWSCredentials), new(credentials.IAM),
		}),
		Secure: place.endpoint.Scheme == "https", Region: place.region, Transport: transport, MaxRetries: tries,
	})
	if err != nil {
		return nil, fmt.Errorf("the bucket's endpoint: %w", err)
	}
	switch exists, err := client.BucketExists(ctx, place.bucket); {
	case err != nil:
		return nil, fmt.Errorf("cannot use the bucket %s (check the endpoint, "+
			"AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY): %w", place.bucket, err)
	case !exists:
		return nil, fmt.Errorf("the bucket %s does not exist at %s: create it", place.bucket, place.endpoint.Host)
	}
	return &Bucket{*client, place.bucket, place.prefix}, nil
}

type bucketURL struct {
	bucket, prefix, region string
	endpoint               *url.URL
}

// parseBucketURL never repeats the address, in case it holds a password.
func parseBucketURL(address string) (place bucketURL, err error) {
	parsed, err := url.Parse(strings.TrimSpace(address))
	if err != nil || parsed.Scheme != "s3" || parsed.Host == "" || parsed.Port() != "" || parsed.User != nil ||
		parsed.Fragment != "" {
		return place, errors.New("the bucket's URL must be like s3://BUCKET/PREFIX?endpoint=https://HOST&region=NAME, " +
			"with its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	options, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return place, fmt.Errorf("the bucket's URL: %w", err)
	}
	for name, values := range options {
		if name != "endpoint" && name != "region" || len(values) > 1 {
			return place, fmt.Errorf("the bucket's URL has the option %.50q, and takes only endpoint and region, once each", name)
		}
	}
	place = bucketURL{bucket: parsed.Host, prefix: strings.Trim(path.Clean("/"+parsed.Path), "/"), region: options.Get("region")}
	at, err := url.Parse(cmp.Or(options.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || at.Scheme != "http" && at.Scheme != "https" || at.Host == "" || at.User != nil ||
		strings.Trim(at.Path, "/")+at.RawQuery != "" {
		return place, errors.New("the bucket's endpoint must be like https://HOST or http://HOST:PORT")
	}
	place.endpoint = at
	return place, nil
}

// Place names the bucket and the prefix, whatever the endpoint.
func (b *Bucket) Place() string { return path.Join(b.name, b.prefix) }

func (b *Bucket) object(key string) string { return path.Join(b.prefix, key) }

func (b *Bucket) Put(ctx context.Context, key string, content io.Reader) error {
	var start bytes.Buffer
	if _, err := io.CopyN(&start, content, partBytes); errors.Is(err, io.EOF) {
		return b.PutBytes(ctx, key, start.Bytes())
	} else if err != nil {
		return err
	}
	rest := &watchedReader{Reader: content}
	_, err := b.client.Client.PutObject(ctx, b.name, b.object(key), io.MultiReader(&start, rest), -1,
		minio.PutObjectOptions{PartSize: partBytes})
	if rest.err != nil {
		return rest.err
	}
	return explain(ctx, err)
}

// watchedReader records the source's error, to distinguish it from the bucket's.
type watchedReader struct {
	io.Reader
	err error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		// The library takes io.ErrUnexpectedEOF for the end of the last part, and would store what came.
		w.err, err = err, errors.New("the source failed")
	}
	return n, err
}

// PutBytes is Put in one request.
func (b *Bucket) PutBytes(ctx context.Context, key string, content []byte) error {
	// The checksum protects the content, and costs less than signing it too.
	options := minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true, DisableMultipart: true}
	_, err := b.client.Client.PutObject(ctx, b.name, b.object(key), bytes.NewReader(content), int64(len(content)), options)
	return explain(ctx, err)
}

// Bytes reads a whole blob, or as much of it as the limit.
func (b *Bucket) Bytes(ctx context.Context, key string, limit int64) ([]byte, error) {
	body, info, _, err := b.client.GetObject(ctx, b.name, b.object(key), minio.GetObjectOptions{})
	if err != nil {
		return nil, explain(ctx, err)
	}
	defer body.Close()
	content := make([]byte, min(max(info.Size, 0), limit))
	_, err = io.ReadFull(body, content)
	return content, explain(ctx, err)
}

func (b *Bucket) Open(ctx context.Context, key string) (io.ReadSeekCloser, error) {
	object, err := b.client.Client.GetObject(ctx, b.name, b.object(key), minio.GetObjectOptions{})
	if err != nil {
		return nil, explain(ctx, err)
	}
	if _, err := object.Stat(); err != nil {
		object.Close()
		return nil, explain(ctx, err)
	}
	return object, nil
}

func (b *Bucket) RemoveAll(ctx context.Context, folder string) error {
	options := minio.ListObjectsOptions{Prefix: b.object(folder) + "/", Recursive: true}
	for object := range b.client.ListObjectsIter(ctx, b.name, options) {
		if object.Err != nil {
			return explain(ctx, object.Err)
		}
		if err := b.client.RemoveObject(ctx, b.name, object.Key, minio.RemoveObjectOptions{}); err != nil {
			return explain(ctx, err)
		}
	}
	return context.Cause(ctx)
}

var (
	// The underlying error names the bucket's host, and so goes only to the log.
	errUnavailable = apierr.New(apierr.Unavailable,
		"the cluster's bucket cannot be used just now, and nothing was lost; try again").
		WithCode("bucket_unavailable").WithRetryAfter(time.Second)
	outageLog = rate.Sometimes{Interval: 5 * time.Second}
)

func explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.Canceled):
		return context.Cause(ctx)
	case minio.ToErrorResponse(err).Code == minio.NoSuchKey:
		return fs.ErrNotExist
	}
	outageLog.Do(func() { slog.Error("cannot use the bucket", "error", err) })
	return errUnavailable
}
