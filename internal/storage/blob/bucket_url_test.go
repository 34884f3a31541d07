package blob

import (
	"strings"
	"testing"
)

func TestBucketURLs(t *testing.T) {
	for address, want := range map[string]string{
		"s3://one":                                    "one  https://s3.amazonaws.com",
		" S3://one/a//b/?region=eu-west-1\n":          "one a/b https://s3.amazonaws.com",
		"s3://one/../a?endpoint=http://10.0.0.1:8333": "one a http://10.0.0.1:8333",
		"https://one.example.com":                     "must be like s3://",
		"s3://id:hidden@one":                          "AWS_SECRET_ACCESS_KEY",
		"s3://host:9000/one":                          "must be like s3://",
		"s3://one?secret=hidden":                      `has the option "secret"`,
		"s3://one?endpoint=10.0.0.1:8333":             "endpoint must be like",
		"s3://one?endpoint=https://host/one":          "endpoint must be like",
	} {
		var got string
		if place, err := parseBucketURL(address); err != nil {
			got = err.Error()
		} else {
			got = place.bucket + " " + place.prefix + " " + place.endpoint.String()
		}
		if !strings.Contains(got, want) || strings.Contains(got, "hidden") {
			t.Errorf("%q gave %q, want %q", address, got, want)
		}
	}
}

func FuzzBucketURL(f *testing.F) {
	f.Add("s3://one/../a?endpoint=http://host:1&region=r")
	f.Fuzz(func(t *testing.T, address string) {
		if place, err := parseBucketURL(address); err == nil && (place.bucket == "" || place.endpoint.Host == "" ||
			strings.Contains("/"+place.prefix+"/", "/../")) {
			t.Fatalf("%q gave %+v", address, place)
		}
	})
}
