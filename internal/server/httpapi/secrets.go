package httpapi

import (
	"maps"
	"net/http"
	"strings"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
)

func (c *call) secretID() string { return c.PathValue("secretID") }

func (s *Services) createSecret(c *call) error {
	var body rest.NewSecret
	if err := c.decode(&body); err != nil {
		return err
	}
	content := project.SecretContent{Value: body.Value, Hosts: body.Hosts, Metadata: body.Metadata}
	record, err := s.Secrets.Create(c.Context(), c.project(), body.Name, body.RandomizedPlaceholder, content)
	if err != nil {
		return err
	}
	c.target, c.detail = record.ID, record.Name
	return c.reply(http.StatusCreated, describeSecretUse(record))
}

func (s *Services) listSecrets(c *call) error {
	page, err := c.page()
	if err != nil {
		return err
	}
	records, next, err := s.Store.Secrets(c.Context(), c.project(), page)
	if err != nil {
		return err
	}
	return replyPage(c, records, next, describeSecretUse)
}

func (s *Services) getSecret(c *call) error {
	asked, err := c.boolean("includePlaceholder")
	if err != nil {
		return err
	}
	record, err := s.Secrets.Get(c.Context(), c.project(), c.secretID())
	if err != nil {
		return err
	}
	if !asked && c.URL.Query().Get("includePlaceholder") != "" {
		return c.reply(http.StatusOK, describeSecret(record))
	}
	return c.reply(http.StatusOK, describeSecretUse(record))
}

func (s *Services) updateSecret(c *call) error {
	var body rest.SecretUpdate
	if err := c.decode(&body); err != nil {
		return err
	}
	content := project.SecretContent{Value: body.Value, Hosts: body.Hosts, Metadata: body.Metadata}
	record, err := s.Secrets.Update(c.Context(), c.project(), c.secretID(), content)
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, describeSecret(record))
}

func (s *Services) deleteSecret(c *call) error {
	return c.doneUnless(s.Secrets.Delete(c.Context(), c.project(), c.secretID()))
}

func (s *Services) sealValue(c *call) error {
	var body rest.NewSealedValue
	if err := c.decode(&body); err != nil {
		return err
	}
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
