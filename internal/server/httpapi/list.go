package httpapi

import (
	"errors"
	"net/url"
	"strconv"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const maxFilterPairs = 64

func (s *Services) listSandboxes(c *call) error {
	query := c.URL.Query()
	filter := db.SandboxFilter{Project: c.project(), Creator: c.caller.OnlyCreator(), Template: query.Get("template")}
	page, err := c.page()
	if err != nil {
		return err
	}
	if filter.Metadata, err = parseMetadataFilter(query.Get("metadata")); err != nil {
		return err
	}
	if filter.State, err = parseStates(c.list("state", ",")); err != nil {
		return err
	}
	if filter.StartedAfter, err = c.time("startedAfter", time.Time{}); err != nil {
		return err
	}
	order := strings.ToLower(query.Get("order"))
	page.Ascending = order == "asc"
	if order != "asc" && order != "desc" && order != "" {
		return apierr.New(apierr.Invalid, "order is %.50q, and must be asc or desc", order)
	}
	running, err := s.Store.CountRunning(c.Context(), c.project(), filter.Creator)
	if err != nil {
		return err
	}
	c.w.Header().Set("X-Total-Running", strconv.Itoa(running))
	return s.replySandboxes(c, filter, page)
}

func (s *Services) listRunning(c *call) error {
	metadata, err := parseMetadataFilter(c.URL.Query().Get("metadata"))
	if err != nil {
		return err
	}
	return s.replySandboxes(c, db.SandboxFilter{
		Project: c.project(), Creator: c.caller.OnlyCreator(), State: model.Running, Metadata: metadata,
	}, db.Page{})
}

func (s *Services) replySandboxes(c *call, filter db.SandboxFilter, page db.Page) error {
	records, next, err := s.Store.Sandboxes(c.Context(), filter, page)
	if err != nil {
		return err
	}
	return replyPage(c, records, next, s.describeSandbox)
}

// parseMetadataFilter reads a form whose keys and values are percent-encoded once more.
func parseMetadataFilter(text string) (map[string]string, error) {
	form, err := url.ParseQuery(text)
	pairs := map[string]string{}
	for encodedKey, values := range form {
		key, keyErr := url.PathUnescape(encodedKey)
		value, valueErr := url.PathUnescape(values[0])
		if _, repeated := pairs[key]; repeated || len(values) > 1 {
			return nil, apierr.New(apierr.Invalid, "the metadata filter names %.100q twice", key)
		}
		pairs[key], err = value, errors.Join(err, keyErr, valueErr)
	}
	if err != nil {
		return nil, apierr.New(apierr.Invalid,
			"the metadata filter must be k=v&k=v, with each key and value percent-encoded twice within it")
	}
	if len(pairs) > maxFilterPairs {
		return nil, apierr.New(apierr.Invalid, "the metadata filter may have %d pairs at most", maxFilterPairs)
	}
	return pairs, nil
}

// parseStates returns the one state to list, or none for both.
func parseStates(names []string) (model.State, error) {
	wanted := map[model.State]bool{}
	for _, name := range names {
		state := model.State(name)
		if state != model.Running && state != model.Paused {
			return "", apierr.New(apierr.Invalid, "state is %.50q, and must be running or paused", name)
		}
		wanted[state] = true
	}
	switch {
	case len(wanted) != 1:
		return "", nil
	case wanted[model.Running]:
		return model.Running, nil
	}
	return model.Paused, nil
}
