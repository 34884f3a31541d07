package task

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/webhook"
)

// announcement gives the work that stores a task's webhook. It shares the
// transaction of the task's end, so there is never one without the other.
func (r *run) announcement(task model.Task) (func(*sql.Tx) error, error) {
	in, err := r.input()
	if err != nil {
		return nil, err
	}
	notice := rest.TaskNotice{Type: "task." + task.Status, Timestamp: task.EndedAt, Data: r.describe(task)}
	notice.Data.Webhook = nil
	message := webhook.Message{ID: "msg_" + task.ID, Subject: task.ID, URL: task.WebhookURL, Secret: in.WebhookSecret}
	message.Body, err = json.Marshal(notice)
	return func(tx *sql.Tx) error { return r.sender.Send(r.ctx, tx, message) }, err
}

func (s *Service) recordDelivery(ctx context.Context, id string, try webhook.Try) error {
	delivery := model.TaskDelivery{Attempts: try.Number, Over: try.Last}
	if try.Err != nil {
		delivery.LastError = fmt.Sprintf("%.500s", try.Err)
	}
	return s.Store.SetTaskDelivery(ctx, id, delivery)
}

func describeDelivery(task model.Task) *rest.TaskWebhook {
	if task.WebhookURL == "" {
		return nil
	}
	delivery, status := task.Delivery, rest.TaskWebhookStatusPending
	if delivery.Over {
		if status = rest.TaskWebhookStatusDelivered; delivery.LastError != "" {
			status = rest.TaskWebhookStatusFailed
		}
	}
	return &rest.TaskWebhook{URL: task.WebhookURL, Status: status, Attempts: delivery.Attempts, LastError: delivery.LastError}
}
