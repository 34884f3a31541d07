package httpapi

import (
	"maps"
	"net/http"
	"strings"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
)

func (c *call) secretID() string { return c.PathValue("secretID") }

func (s *Services) createSecret(c *call, body rest.NewSecret) error {
	content := project.SecretContent{Value: body.Value, Hosts: body.Hosts, Metadata: body.Metadata}
	record, err := s.Secrets.Create(c.Context(), c.project(), body.Name, body.RandomizedPlaceholder, content)
	if err != nil {
		return err
	}
	c.target, c.detail = record.ID, record.Name
	return c.reply(http.StatusCreated, describeSecretUse(record))
}

func (s *Services) listSecrets(c *call, page db.Page) ([]rest.Secret, string, error) {
	records, next, err := s.Store.Secrets(c.Context(), c.project(), page)
	return describeAll(records, describeSecretUse), next, err
}

func (s *Services) getSecret(c *call) error {
	asked, err := c.boolean("includePlaceholder", true)
	if err != nil {
		return err
	}
	record, err := s.Secrets.Get(c.Context(), c.project(), c.secretID())
	if !asked {
		return c.ok(describeSecret(record), err)
	}
	return c.ok(describeSecretUse(record), err)
}

func (s *Services) updateSecret(c *call, body rest.SecretUpdate) error {
	content := project.SecretContent{Value: body.Value, Hosts: body.Hosts, Metadata: body.Metadata}
	record, err := s.Secrets.Update(c.Context(), c.project(), c.secretID(), content)
	return c.ok(describeSecret(record), err)
}

func (s *Services) deleteSecret(c *call) error {
	return c.done(s.Secrets.Delete(c.Context(), c.project(), c.secretID()))
}

func (s *Services) sealValue(c *call, body rest.NewSealedValue) error {
	placeholder, err := s.Secrets.SealFor(c.project(), body.Host, body.Value)
	if err != nil {
		return err
	}
	c.target = body.Host
	return c.reply(http.StatusOK, rest.SealedValue{Placeholder: placeholder})
}

func describeSecret(record model.Secret) rest.Secret {
	metadata := map[string]string{}
	maps.Copy(metadata, record.Metadata)
	if len(record.Hosts) > 0 {
		metadata[project.HostsKey] = strings.Join(record.Hosts, ",")
	}
	return rest.Secret{
		SecretID:              record.ID,
		Name:                  record.Name,
		CurrentVersion:        record.Version,
		Hosts:                 append([]string{}, record.Hosts...),
		Metadata:              metadata,
		RandomizedPlaceholder: record.Reference != record.Name,
		CreatedAt:             record.CreatedAt,
		UpdatedAt:             record.UpdatedAt,
	}
}

func describeSecretUse(record model.Secret) rest.Secret {
	described := describeSecret(record)
	described.Placeholder = project.Placeholder(record.Reference)
	return described
}
