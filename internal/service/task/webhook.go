package task

import (
	"database/sql"
	"encoding/json"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/webhook"
)

// webhookWriter returns a function that stores a task's webhook. It runs in the
// transaction that ends the task, so neither is stored without the other.
func (r *run) webhookWriter(task model.Task) (func(*sql.Tx) error, error) {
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

func describeDelivery(task model.Task) *rest.TaskWebhook {
	if task.WebhookURL == "" {
		return nil
	}
	delivery, status := task.Delivery, rest.TaskWebhookStatusDelivered
	switch {
	case !delivery.Over:
		status = rest.TaskWebhookStatusPending
	case delivery.LastError != "":
		status = rest.TaskWebhookStatusFailed
	}
	return &rest.TaskWebhook{URL: task.WebhookURL, Status: status, Attempts: delivery.Attempts, LastError: delivery.LastError}
}
