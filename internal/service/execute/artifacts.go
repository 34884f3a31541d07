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
	remaining := workdir.MaxBytes
	r.response.Artifacts = []rest.ExecuteFile{}
	for _, name := range names {
		content, err := r.readFile(ctx, name, remaining)
		if err != nil {
			missed = append(missed, rest.ExecuteOmission{Path: name, Reason: err.Error()})
			continue
		}
		remaining -= len(content)
		r.response.Artifacts = append(r.response.Artifacts, workdir.File{Path: name, Content: content}.Encode())
	}
	r.response.ArtifactsOmitted = missed
}

// explainOmissions records err as the reason for every missing artifact, after an interrupted sandbox failed to resume.
func (r *run) explainOmissions(err error) {
	reason := "the server interrupted the sandbox, and could not bring it back: " + respond.Describe(err).Message
	for i := range r.response.ArtifactsOmitted {
		r.response.ArtifactsOmitted[i].Reason = reason
	}
}

func (r *run) readFile(ctx context.Context, name string, remaining int) ([]byte, error) {
	body, err := r.dir.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	content, err := io.ReadAll(io.LimitReader(body, int64(remaining)+1))
	if len(content) > remaining {
		return nil, fmt.Errorf("it would take the artifacts over the limit of %d MiB in all", workdir.MaxBytes>>20)
	}
	return content, err
}
