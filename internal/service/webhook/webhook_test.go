package webhook

import (
	"context"
	"database/sql"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"cubby/internal/model"
	"cubby/internal/service/servicetest"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

var secret = "whsec_" + base64.StdEncoding.EncodeToString(make([]byte, 32))

// receiver is a transport that serves each request in memory, so that retries can run on a fake clock.
type receiver http.HandlerFunc

func (serve receiver) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	serve(recorder, request)
	return recorder.Result(), nil
}

// deliver sends one message, and returns the attempts up to the last.
func deliver(t *testing.T, transport http.RoundTripper, url string) (attempts []model.TaskDelivery) {
	t.Helper()
	ctx, records, reports := t.Context(), servicetest.New(t).DB, make(chan model.TaskDelivery, maxAttempts)
	report := func(_ context.Context, _ string, attempt model.TaskDelivery) error {
		reports <- attempt
		return nil
	}
	sender, err := Start(ctx, Config{Store: records, Transport: transport, Report: report})
	if err != nil {
		t.Fatal(err)
	}
	defer sender.Close()
	send := func(tx *sql.Tx) error {
		return sender.Send(ctx, tx, Message{ID: "msg_1", URL: url, Secret: secret, Body: []byte(`{"a":1}`)})
	}
	if err := records.UpdateTask(ctx, db.TaskChange{OnlyLog: true, Also: send}); err != nil {
		t.Fatal(err)
	}
	for len(attempts) == 0 || !attempts[len(attempts)-1].Over {
		select {
		case attempt := <-reports:
			attempts = append(attempts, attempt)
		case <-time.After(time.Minute):
			t.Fatalf("no attempt follows %+v", attempts)
		}
	}
	return attempts
}

func TestAMessageArrivesSigned(t *testing.T) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		err := verifier.Verify(body, r.Header)
		if err != nil || string(body) != `{"a":1}` || r.Header.Get(standardwebhooks.HeaderWebhookID) != "msg_1" {
			t.Errorf("got %s with %v: %v", body, r.Header, err)
		}
	}))
	defer server.Close()
	if attempts := deliver(t, server.Client().Transport, server.URL); len(attempts) != 1 || attempts[0].LastError != "" {
		t.Errorf("got %+v", attempts)
	}
}

func TestDeliveryIsRetriedUntilItSucceedsOrTheReceiverIsGone(t *testing.T) {
	for last, want := range map[int]string{http.StatusNoContent: "", http.StatusGone: errGone.Error()} {
		synctest.Test(t, func(t *testing.T) {
			statuses := []int{http.StatusFound, last}
			attempts := deliver(t, receiver(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(statuses[0])
				statuses = statuses[1:]
			}), "https://receiver.test/")
			if len(attempts) != 2 || attempts[0].LastError == "" || attempts[1].Attempts != 2 || attempts[1].LastError != want {
				t.Errorf("with %d last, got %+v", last, attempts)
			}
		})
	}
}

func TestCheckRejectsWhatCouldNeverBeDelivered(t *testing.T) {
	const good = "https://receiver.test/"
	if err := Check(good, secret); err != nil {
		t.Error(err)
	}
	for _, bad := range [][2]string{
		{"ftp://receiver.test/", secret}, {"https://me:pw@receiver.test/", secret}, {"https:///", secret}, {":", secret},
		{good, "whsec_c2hvcnQ="}, {good, strings.TrimPrefix(secret, "whsec_")},
	} {
		if err := Check(bad[0], bad[1]); !apierr.Is(err, apierr.Invalid) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}
