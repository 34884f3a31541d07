package template

import (
	"context"
	"encoding/base64"

	"github.com/google/go-containerregistry/pkg/authn"

	"cubby/internal/storage/image"
)

// Login is a registry's user name and password, or a key that Amazon trades for them, or nothing.
type Login struct {
	Username, Password string
	AWS                image.AWSKey
}

// registryFor gives the way to an attempt's image, and keeps the password out of its log.
func (s *Service) registryFor(ctx context.Context, a *attempt) (_ image.Registry, err error) {
	registry, login := image.Registry{Transport: s.Registries}, a.plan.Login
	if login.AWS != (image.AWSKey{}) {
		login.Username, login.Password, err = login.AWS.ECRLogin(ctx, s.Registries)
	}
	if login.Password != "" {
		// A registry's answer could repeat it in either form.
		a.log.keepSecret(base64.StdEncoding.EncodeToString([]byte(login.Username+":"+login.Password)), login.Password)
		registry.Auth = &authn.Basic{Username: login.Username, Password: login.Password}
	}
	return registry, err
}
