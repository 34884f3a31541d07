package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/jsonbody"
	"cubby/internal/util/respond"
)

const (
	maxBodyBytes = 2 << 20
	maxPage      = 100
)

// call is one request and its response.
type call struct {
	*http.Request
	w      http.ResponseWriter
	route  route
	caller project.Caller
	// ctx is the request's context, with the caller once that is authenticated.
	ctx context.Context
	// target and detail are for the audit log, where the path does not say enough.
	target, detail string
	// status is that of the reply, or zero for a stream.
	status int
	// keepBody leaves the body readable after decode, for a request that may yet be forwarded to another node.
	keepBody  bool
	forwarded bool
}

func (c *call) Context() context.Context { return c.ctx }
func (c *call) project() string          { return c.caller.Project }
func (c *call) sandboxID() string        { return c.PathValue("sandboxID") }
func (c *call) query(name string) string { return c.URL.Query().Get(name) }

func invalid(format string, args ...any) error { return apierr.New(apierr.Invalid, format, args...) }

func (c *call) reply(status int, body any) error {
	c.status = status
	respond.JSON(c.w, status, body)
	return nil
}

func (c *call) replyUnless(err error, status int, body any) error {
	if err != nil {
		return err
	}
	return c.reply(status, body)
}

// ok responds with 200 and the body, unless there is an error.
func (c *call) ok(body any, err error) error { return c.replyUnless(err, http.StatusOK, body) }

// done responds with 204, unless there is an error.
func (c *call) done(err error) error { return c.replyUnless(err, http.StatusNoContent, nil) }

// serveUntrusted sends bytes that a sandbox wrote, in a way that keeps a browser from running them on the API's origin.
func (c *call) serveUntrusted(content io.ReadSeeker) {
	header := c.w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	http.ServeContent(c.w, c.Request, "", time.Time{}, content)
}

// withBody gives a handler the request's decoded body.
func withBody[Body any](handle func(*call, Body) error) handler {
	return withBodyUpTo(maxBodyBytes, handle)
}

func withBodyUpTo[Body any](limit int64, handle func(*call, Body) error) handler {
	return func(c *call) error {
		var body Body
		if err := c.decode(limit, &body); err != nil {
			return err
		}
		return handle(c, body)
	}
}

// decode reads the JSON body. An empty one leaves into as it is.
func (c *call) decode(limit int64, into any) error {
	body, err := jsonbody.Read(c.w, c.Request, limit)
	if err != nil {
		return err
	}
	if c.keepBody {
		c.Body = io.NopCloser(bytes.NewReader(body))
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(into); err == nil {
		if _, err = decoder.Token(); err == nil {
			err = errors.New("more follows the first value")
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return describeBadBody(err)
}

func describeBadBody(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return invalid("%.200s cannot be a JSON %.200s", wrong.Field, wrong.Value)
	}
	if field, unknown := strings.CutPrefix(err.Error(), "json: unknown field "); unknown {
		if strings.Contains(strings.ToLower(field), "gpu") {
			return invalid("Cubby does not offer GPUs: remove %.200s", field)
		}
		return invalid("Cubby does not support the field %.200s here", field)
	}
	return invalid("the request's body is not the JSON that this route takes: %w", err)
}

// integer reads a query parameter that must lie from low to high.
func (c *call) integer(name string, absent, low, high int64) (int64, error) {
	text := c.query(name)
	if text == "" {
		return absent, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil || value < low || value > high {
		return 0, invalid("%s is %.50q, and must be a whole number from %d to %d", name, text, low, high)
	}
	return value, nil
}

func (c *call) boolean(name string, absent bool) (bool, error) {
	text := c.query(name)
	value, err := strconv.ParseBool(cmp.Or(text, strconv.FormatBool(absent)))
	if err != nil {
		return false, invalid("%s is %.50q, and must be true or false", name, text)
	}
	return value, nil
}

// time reads a query parameter that is a timestamp, or a date in UTC.
func (c *call) time(name string, absent time.Time) (time.Time, error) {
	text, layout := c.query(name), time.RFC3339
	if text == "" {
		return absent, nil
	}
	if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	value, err := time.Parse(layout, strings.ToUpper(text))
	if err != nil {
		return absent, invalid("%s is %.50q, and must be like 2026-01-31 or 2026-01-31T12:00:00Z", name, text)
	}
	return value.UTC(), nil
}

// list reads a query parameter that may be repeated, and splits it, in lower case, at each of the separators.
func (c *call) list(name, separators string) []string {
	joined := strings.ToLower(strings.Join(c.URL.Query()[name], ","))
	return strings.FieldsFunc(joined, func(r rune) bool { return strings.ContainsRune(separators, r) })
}

// paged serves the page of a list that the query selects.
func paged[Item any](list func(*call, db.Page) (items []Item, next string, err error)) handler {
	return func(c *call) error {
		limit, err := c.integer("limit", maxPage, 1, maxPage)
		if err != nil {
			return err
		}
		items, next, err := list(c, db.Page{Limit: int(limit), After: c.query("nextToken")})
		if err == nil && next != "" {
			c.w.Header().Set("X-Next-Token", next)
		}
		return c.ok(append([]Item{}, items...), err)
	}
}

// describeAll never returns nil, which JSON would show as null.
func describeAll[Record, Body any](records []Record, describe func(Record) Body) []Body {
	bodies := make([]Body, len(records))
	for i, record := range records {
		bodies[i] = describe(record)
	}
	return bodies
}

// seconds converts an optional count, without overflowing.
func seconds[Count int | int64](count *Count) *time.Duration {
	if count == nil {
		return nil
	}
	const most = math.MaxInt64 / int64(time.Second)
	return new(time.Duration(min(max(int64(*count), -most), most)) * time.Second)
}

func isTrue(option *bool) bool { return option != nil && *option }

// isFalse reports whether an option that is true by default was turned off.
func isFalse(option *bool) bool { return option != nil && !*option }
