package image_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"cubby/internal/storage/image"
)

// amazon stands in for ECR's API. Its password names the host that was asked, and the region that was signed for.
type amazon struct{}

func (amazon) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	signed := regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=known/\d{8}/(.+)/ecr/aws4_request, ` +
		`.*x-amz-target, Signature=\w{64}$`).
		FindStringSubmatch(r.Header.Get("Authorization"))
	if signed == nil || r.URL.Scheme != "https" || !strings.HasSuffix(r.Header.Get("X-Amz-Target"), ".GetAuthorizationToken") {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"__type":"UnrecognizedClientException","message":"no such key"}`)
	} else {
		token := base64.StdEncoding.EncodeToString([]byte("AWS:" + r.Host + ":" + signed[1]))
		fmt.Fprintf(w, `{"authorizationData":[{"authorizationToken":%q,"expiresAt":1.7e9}]}`, token)
	}
	return w.Result(), nil
}

func TestAWSKeyIsTradedForALogin(t *testing.T) {
	for key, want := range map[image.AWSKey]string{
		{ID: "known", Region: "eu-west-1"}:    "AWS api.ecr.eu-west-1.amazonaws.com:eu-west-1 <nil>",
		{ID: "known", Region: "cn-north-1"}:   "AWS api.ecr.cn-north-1.amazonaws.com.cn:cn-north-1 <nil>",
		{ID: "other", Region: "eu-west-1"}:    "no login from Amazon ECR: no such key",
		{ID: "known", Region: "a.example/eu"}: "is not an AWS region",
	} {
		key.Secret = "dummy"
		if got := fmt.Sprintln(key.ECRLogin(t.Context(), amazon{})); !strings.Contains(got, want) {
			t.Errorf("%v gave %s", key, got)
		}
	}
}
