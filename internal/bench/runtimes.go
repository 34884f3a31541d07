package bench

import (
	"context"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/wait"
)

// The ways to run microVMs.
const (
	OnKVM    = "kvm"
	Emulated = "emulated"
)

// measureRuntimes returns what each runtime costs, with no targets.
func measureRuntimes(ctx context.Context, r *rig) (rows []Row, err error) {
	names := []string{model.Container, model.GVisor}
	if r.MicroVM != "" {
		names = append(names, model.MicroVM)
	}
	s, err := r.serverWithPools(ctx, names...)
	if err != nil {
		return nil, err
	}
	var starts []trial
	for _, name := range names {
		starts = append(starts, s.firstEcho(ctx, name, false), s.firstEcho(ctx, name, true))
	}
	samples, err := interleave(ctx, r.slowRounds(), starts...)
	if err := errors.Join(err, s.checkNoMisses(ctx)); err != nil {
		return nil, err
	}
	for i, name := range names {
		rows = append(rows,
			timing(r.label(name)+": create from the pool, and echo", samples[2*i]),
			timing(r.label(name)+": create with no pool, and echo", samples[2*i+1]))
	}
	// Before the jobs, whose files the kernel would go on writing and freeing.
	for _, name := range names {
		each, err := r.idleMemory(ctx, s, name)
		if err != nil {
			return rows, err
		}
		rows = append(rows, figure(r.label(name)+": memory of an idle sandbox", each/(1<<20), "MB"))
	}
	if err := s.killAll(ctx); err != nil {
		return rows, err
	}
	inside, onHost, err := r.timeJobs(ctx, s, r.slowRounds(), names...)
	for i := range inside {
		rows = append(rows, compare(r.label(names[i])+": "+jobWork, inside[i], jobOnHost, onHost, 0))
	}
	return rows, err
}

func (r *rig) label(name string) string {
	if name == model.MicroVM && r.MicroVM == Emulated {
		return name + " (emulated)"
	}
	return name
}

// idleMemory returns the bytes that each of some more sandboxes adds to a server, after its first command.
func (r *rig) idleMemory(ctx context.Context, s *server, name string) (float64, error) {
	before, err := s.group.Footprint()
	if err != nil {
		return 0, err
	}
	count := r.scaled(20)
	for range count {
		sandbox, err := s.createUnder(ctx, name, true)
		if err == nil {
			err = echo(ctx, sandbox)
		}
		if err != nil {
			return 0, err
		}
	}
	waitErr := wait.For(ctx, time.Duration(r.Scale*float64(quiesceTime)))
	after, err := s.group.Footprint()
	return float64(after-before) / float64(count), errors.Join(waitErr, err)
}
