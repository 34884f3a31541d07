// Package webhook delivers messages in the Standard Webhooks format, at least
// once. River, a job queue in the database, stores and retries them across restarts.
package webhook

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/riverqueue/river"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	// River waits n⁴ seconds after the nth attempt, so these span three days.
	maxAttempts = 17
	timeout     = 15 * time.Second
	maxWorkers  = 32
	maxURLBytes = 2048
)

// Message is one webhook. It is stored as JSON.
type Message struct {
	// ID is the same in every attempt, so that a receiver can drop duplicates.
	ID string `json:"id"`
	// Subject identifies what the message is about, for Config.Report.
	Subject string `json:"subject"`
	URL     string `json:"url"`
	Secret  string `json:"secret"`
	Body    []byte `json:"body"`
}

// Kind implements river.JobArgs.
func (Message) Kind() string { return "webhook" }

type Config struct {
	Store *db.Store
	// Transport must refuse the addresses that tenants may not reach.
	Transport http.RoundTripper
	// Report is called after each attempt.
	Report func(ctx context.Context, subject string, delivery model.TaskDelivery) error
}

// Sender delivers the messages that are stored.
type Sender struct {
	jobs    *river.Client[*sql.Tx]
	records *db.Store
}

func Start(ctx context.Context, config Config) (*Sender, error) {
	log := slog.New(warnings{slog.Default().Handler()})
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(config.work))
	jobs, err := river.NewClient(config.Store.Jobs(), &river.Config{
		Logger:  log,
		Workers: workers,
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: maxWorkers}},
		// With SQLite, River would emulate notifications by polling twenty times a second.
		PollOnly:             true,
		MaxAttempts:          maxAttempts,
		JobTimeout:           timeout,
		RescueStuckJobsAfter: 2 * timeout,
		SoftStopTimeout:      time.Second,
		// A job holds its secret, so it is not kept for long.
		CompletedJobRetentionPeriod: time.Minute,
		CancelledJobRetentionPeriod: time.Minute,
		DiscardedJobRetentionPeriod: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	return &Sender{jobs, config.Store}, jobs.Start(context.WithoutCancel(ctx))
}

// Close stops delivery. An attempt that it cuts short is repeated after the next Start.
func (s *Sender) Close() error { return s.jobs.Stop(context.Background()) }

// Send stores a message, which goes out if the transaction commits.
func (s *Sender) Send(ctx context.Context, tx *sql.Tx, message Message) error {
	message.Secret = s.records.EncryptForJob(message.ID, message.Secret)
	_, err := s.jobs.InsertTx(context.WithoutCancel(ctx), tx, message, nil)
	return err
}

// Check refuses a URL or a secret that could never work.
func Check(address, secret string) error {
	parsed, err := url.Parse(address)
	isHTTP := err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https")
	if !isHTTP || parsed.Hostname() == "" || parsed.User != nil || len(address) > maxURLBytes {
		return apierr.New(apierr.Invalid, "the webhook's url must be an http or https URL of up to %d bytes, with no credentials",
			maxURLBytes)
	}
	encoded, marked := strings.CutPrefix(secret, "whsec_")
	if key, err := base64.StdEncoding.DecodeString(encoded); !marked || err != nil || len(key) < 24 || len(key) > 64 {
		return apierr.New(apierr.Invalid, "the webhook's secret must be whsec_ and then 24 to 64 bytes in base64, "+
			"as from: echo whsec_$(openssl rand -base64 32)")
	}
	return nil
}

var errGone = errors.New("the receiver answered 410 Gone")

func (c Config) work(ctx context.Context, job *river.Job[Message]) error {
	err := c.post(ctx, job.Args)
	permanent := errors.Is(err, errGone) || apierr.Is(err, apierr.Forbidden)
	delivery := model.TaskDelivery{Attempts: job.Attempt, Over: err == nil || permanent || job.Attempt >= job.MaxAttempts}
	if err != nil {
		delivery.LastError = fmt.Sprintf("%.500s", err)
	}
	if err := apierr.RetryOutages(ctx, func() error { return c.Report(ctx, job.Args.Subject, delivery) }); err != nil {
		slog.Error("cannot record how a webhook fared", "subject", job.Args.Subject, "error", err)
	}
	if permanent {
		return river.JobCancel(err)
	}
	return err
}

// post follows no redirect, as the Standard Webhooks specification requires.
func (c Config) post(ctx context.Context, message Message) error {
	secret, err := c.Store.DecryptForJob(message.ID, message.Secret)
	if err != nil {
		return err
	}
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	at := time.Now()
	signature, err := signer.Sign(message.ID, at, message.Body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, message.URL, bytes.NewReader(message.Body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "cubby")
	request.Header.Set(standardwebhooks.HeaderWebhookID, message.ID)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(at.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusGone:
		return errGone
	case status/100 != 2:
		return fmt.Errorf("the receiver answered %d", status)
	}
	return nil
}

// warnings drops River's routine messages from the server's log.
type warnings struct{ slog.Handler }

func (w warnings) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}
