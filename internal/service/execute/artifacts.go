package execute

import (
	"context"
	"fmt"
	"io"

	"cubby/internal/host/workdir"
	"cubby/internal/proto/rest"
	"cubby/internal/util/respond"
)

// readArtifacts never fails the call, whose output is worth having anyway.
func (r *run) readArtifacts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	names, missed := r.dir.Find(ctx, r.Artifacts)
	room := workdir.MaxBytes
	r.answer.Artifacts = []rest.ExecuteFile{}
	for _, name := range names {
		content, err := r.readFile(ctx, name, room)
		if err != nil {
			missed = append(missed, rest.ExecuteOmission{Path: name, Reason: err.Error()})
			continue
		}
		room -= len(content)
		r.answer.Artifacts = append(r.answer.Artifacts, workdir.File{Path: name, Content: content}.Encode())
	}
	r.answer.ArtifactsOmitted = missed
}

// blameOmissions is for a sandbox that was interrupted, and did not come back for that reason.
func (r *run) blameOmissions(err error) {
	reason := "the server interrupted the sandbox, and could not bring it back: " + respond.Describe(err).Message
	for i := range r.answer.ArtifactsOmitted {
		r.answer.ArtifactsOmitted[i].Reason = reason
	}
}

func (r *run) readFile(ctx context.Context, name string, room int) ([]byte, error) {
	body, err := r.dir.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, int64(room)+1))
	if len(content) > room {
		return nil, fmt.Errorf("it would take the artifacts over the limit of %d MiB in all", workdir.MaxBytes>>20)
	}
	return content, err
}
