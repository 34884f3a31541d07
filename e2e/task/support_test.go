package task

import (
	"strings"

	"cubby/internal/proto/rest"
)

func statusesIn(events []rest.TaskEvent) string {
	var statuses []string
	for _, event := range events {
		if event.Type == "status" {
			statuses = append(statuses, string(event.Status))
		}
	}
	return strings.Join(statuses, " ")
}
