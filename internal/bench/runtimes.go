package bench

import (
	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

// The ways to run microVMs.
const (
	OnKVM    = "kvm"
	Emulated = "emulated"
)

func measureContainerPool(r *rig) {
	s := r.serverWithPools(model.Container)
	runc := r.coldRunc(s.createWith(unpooled(model.Container)))
	samples := r.interleave(r.Rounds, runc, s.firstUse(rest.NewSandbox{Runtime: model.Container}, box.echo))
	s.checkNoMisses()
	r.report(compare("container: create from the pool, and echo", samples[1], coldRunc, samples[0], 0.35))
}

func measureContainerStart(r *rig) {
	s := r.startServer("--pool-size=0")
	samples := r.interleave(r.Rounds, s.firstUse(unpooled(model.Container), box.echo), r.bareRunc(s))
	r.report(compare("container: create with no pool, and echo", samples[0], "bare runc, and echo", samples[1], 1.3))
}

func measureContainerJob(r *rig) {
	inside, onHost := r.timeJobs(r.startServer("--pool-size=0"), r.Rounds, model.Container)
	r.report(compare("container: "+jobWork, inside[0], jobOnHost, onHost, 1.15))
}

// measureRuntimes returns what each runtime costs, with no targets.
func measureRuntimes(r *rig) {
	names := []string{model.Container, model.GVisor}
	if r.MicroVM != "" {
		names = append(names, model.MicroVM)
	}
	s := r.serverWithPools(names...)
	var starts []trial
	for _, name := range names {
		starts = append(starts, s.firstUse(rest.NewSandbox{Runtime: name}, box.echo), s.firstUse(unpooled(name), box.echo))
	}
	samples := r.interleave(r.slowRounds(), starts...)
	s.checkNoMisses()
	for i, name := range names {
		r.report(
			figure(r.label(name)+": create from the pool, and echo", "ms", samples[2*i]...),
			figure(r.label(name)+": create with no pool, and echo", "ms", samples[2*i+1]...))
	}
	// Before the jobs, whose files the kernel would go on writing and freeing.
	for _, name := range names {
		r.report(figure(r.label(name)+": memory of an idle sandbox", "MB", r.idleMemoryMB(s, name, r.scaled(20))))
	}
	s.killAll()
	inside, onHost := r.timeJobs(s, r.slowRounds(), names...)
	for i, name := range names {
		r.report(compare(r.label(name)+": "+jobWork, inside[i], jobOnHost, onHost, 0))
	}
}

func (r *rig) label(name string) string {
	if name == model.MicroVM && r.MicroVM == Emulated {
		return name + " (emulated)"
	}
	return name
}

// idleMemoryMB returns what each of some more sandboxes adds to a server, after its first command.
func (r *rig) idleMemoryMB(s *server, runtime string, count int) float64 {
	before := s.memoryMB()
	for range count {
		s.createWith(unpooled(runtime)).echo()
	}
	r.sleep(r.scaledTime(quiesceTime))
	return (s.memoryMB() - before) / float64(count)
}
