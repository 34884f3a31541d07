package httpapi

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

func respondWith(handle handler, target, body string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	new(Services).serve(route{access: public, handle: handle})(response, request)
	return response
}

func TestAStoppingServerSaysWhenToRetry(t *testing.T) {
	work := workgroup.New(t.Context())
	work.Close()
	got := respondWith(func(*call) error {
		_, err := work.Enter()
		return err
	}, "/", "")
	if got.Code != http.StatusServiceUnavailable || got.Header().Get("Retry-After") != "1" ||
		!strings.Contains(got.Body.String(), apierr.NodeUnavailableCode) {
		t.Errorf("got %d, %v, %s", got.Code, got.Header(), got.Body)
	}
}

func TestPagesOfAList(t *testing.T) {
	list := paged(func(_ *call, page db.Page) ([]int, string, error) {
		switch page.After {
		case "":
			return []int{page.Limit}, "last", nil
		case "last":
			return nil, "", nil
		}
		return []int{1}, "more", errors.New("the database failed")
	})
	for query, want := range map[string]struct {
		status     int
		body, next string
	}{
		"":                 {http.StatusOK, "[100]", "last"},
		"limit=7":          {http.StatusOK, "[7]", "last"},
		"nextToken=last":   {http.StatusOK, "[]", ""},
		"limit=0":          {http.StatusBadRequest, "from 1 to 100", ""},
		"nextToken=broken": {http.StatusInternalServerError, "the server failed", ""},
	} {
		got := respondWith(list, "/?"+query, "")
		if got.Code != want.status || !strings.Contains(got.Body.String(), want.body) ||
			got.Header().Get("X-Next-Token") != want.next {
			t.Errorf("%q returned %d, %v, %s", query, got.Code, got.Header(), got.Body)
		}
	}
}

func TestAHandlerGetsOnlyAValidBody(t *testing.T) {
	echo := withBody(func(c *call, body struct{ Name string }) error { return c.ok(body, nil) })
	for body, want := range map[string]string{
		``:             `{"Name":""}`,
		`{"name":"a"}`: `{"Name":"a"}`,
		`{"other":1}`:  "does not support the field",
		`{}{}`:         "more follows the first value",
	} {
		if got := respondWith(echo, "/", body).Body.String(); !strings.Contains(got, want) {
			t.Errorf("%q returned %s", body, got)
		}
	}
}
