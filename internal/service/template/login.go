package template

import (
	"context"
	"encoding/base64"

	"github.com/google/go-containerregistry/pkg/authn"

	"cubby/internal/storage/image"
)

// Login is a registry's user name and password, or an AWS key to exchange for them, or empty.
type Login struct {
	Username, Password string
	AWS                image.AWSKey
}

// registryFor returns the registry client for a build's origin, and keeps the password out of the build's log.
func (s *Service) registryFor(ctx context.Context, a *runningBuild) (_ image.Registry, err error) {
	registry, login := image.Registry{Transport: s.Registries}, a.plan.Login
	if login.AWS != (image.AWSKey{}) {
		login.Username, login.Password, err = login.AWS.ECRLogin(ctx, s.Registries)
	}
	if login.Password != "" {
		// A registry's response could repeat the password in either form.
		a.log.setSecrets(base64.StdEncoding.EncodeToString([]byte(login.Username+":"+login.Password)), login.Password)
		registry.Auth = &authn.Basic{Username: login.Username, Password: login.Password}
	}
	return registry, err
}
