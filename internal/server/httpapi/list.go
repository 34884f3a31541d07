package httpapi

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
)

const maxFilterPairs = 64

func (s *Services) listSandboxes(c *call, page db.Page) ([]rest.SandboxDetail, string, error) {
	metadata, metadataErr := parseMetadataFilter(c.query("metadata"))
	state, stateErr := parseStates(c.list("state", ","))
	startedAfter, timeErr := c.time("startedAfter", time.Time{})
	if err := cmp.Or(metadataErr, stateErr, timeErr); err != nil {
		return nil, "", err
	}
	order := strings.ToLower(c.query("order"))
	page.Ascending = order == "asc"
	if order != "asc" && order != "desc" && order != "" {
		return nil, "", invalid("order is %.50q, and must be asc or desc", order)
	}
	running, err := s.Store.CountRunning(c.Context(), c.project(), c.caller.OnlyCreator())
	if err != nil {
		return nil, "", err
	}
	c.w.Header().Set("X-Total-Running", strconv.Itoa(running))
	records, next, err := s.Store.Sandboxes(c.Context(), db.SandboxFilter{
		Project: c.project(), Creator: c.caller.OnlyCreator(), Template: c.query("template"),
		Metadata: metadata, State: state, StartedAfter: startedAfter,
	}, page)
	return describeAll(records, s.describeSandbox), next, err
}

func (s *Services) listRunning(c *call) error {
	metadata, err := parseMetadataFilter(c.query("metadata"))
	if err != nil {
		return err
	}
	records, _, err := s.Store.Sandboxes(c.Context(), db.SandboxFilter{
		Project: c.project(), Creator: c.caller.OnlyCreator(), State: model.Running, Metadata: metadata,
	}, db.Page{})
	return c.ok(describeAll(records, s.describeSandbox), err)
}

// parseMetadataFilter reads a form whose keys and values are percent-encoded once more.
func parseMetadataFilter(text string) (map[string]string, error) {
	form, err := url.ParseQuery(text)
	pairs := map[string]string{}
	for encodedKey, values := range form {
		key, keyErr := url.PathUnescape(encodedKey)
		value, valueErr := url.PathUnescape(values[0])
		if _, repeated := pairs[key]; repeated || len(values) > 1 {
			return nil, invalid("the metadata filter names %.100q twice", key)
		}
		pairs[key], err = value, errors.Join(err, keyErr, valueErr)
	}
	if err != nil {
		return nil, invalid("the metadata filter must be k=v&k=v, with each key and value percent-encoded twice within it")
	}
	if len(pairs) > maxFilterPairs {
		return nil, invalid("the metadata filter may have %d pairs at most", maxFilterPairs)
	}
	return pairs, nil
}

// parseStates returns the one state to list, or none for both.
func parseStates(names []string) (model.State, error) {
	for _, name := range names {
		if state := model.State(name); state != model.Running && state != model.Paused {
			return "", invalid("state is %.50q, and must be running or paused", name)
		}
	}
	if len(slices.Compact(names)) != 1 {
		return "", nil
	}
	return model.State(names[0]), nil
}
