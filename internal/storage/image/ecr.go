package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/smithy-go/aws-http-auth/credentials"
	"github.com/aws/smithy-go/aws-http-auth/sigv4"
)

const maxECRResponseBytes = 1 << 20

// AWSKey is an access key of Amazon's, and the region of the registry that it opens.
type AWSKey struct{ ID, Secret, Region string }

// ECRLogin trades a key for the user name and password that Amazon's registries take.
func (k AWSKey) ECRLogin(ctx context.Context, transport http.RoundTripper) (username, password string, err error) {
	request, err := k.tokenRequest(ctx)
	if err != nil {
		return "", "", err
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return "", "", fmt.Errorf("ask Amazon ECR for a login: %w", err)
	}
	defer response.Body.Close()
	var decoded struct {
		AuthorizationData []struct{ AuthorizationToken []byte }
		Message           string
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxECRResponseBytes)).Decode(&decoded)
	if err != nil || len(decoded.AuthorizationData) == 0 {
		return "", "", fmt.Errorf("the AWS key got no login from Amazon ECR: %.500s", cmp.Or(decoded.Message, response.Status))
	}
	username, password, _ = strings.Cut(string(decoded.AuthorizationData[0].AuthorizationToken), ":")
	return username, password, nil
}

func (k AWSKey) tokenRequest(ctx context.Context) (*http.Request, error) {
	// The region becomes part of a host's name.
	if k.Region == "" || strings.Trim(k.Region, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		return nil, fmt.Errorf("%.50q is not an AWS region such as eu-west-1", k.Region)
	}
	endpoint := "https://api.ecr." + k.Region + ".amazonaws.com"
	if strings.HasPrefix(k.Region, "cn-") {
		endpoint += ".cn"
	}
	const body = "{}"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint+"/", strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/x-amz-json-1.1")
	request.Header.Set("X-Amz-Target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken")
	hash := sha256.Sum256([]byte(body))
	return request, sigv4.New().SignRequest(&sigv4.SignRequestInput{
		Request: request, PayloadHash: hash[:], Service: "ecr", Region: k.Region,
		Credentials: credentials.Credentials{AccessKeyID: k.ID, SecretAccessKey: k.Secret},
	})
}
