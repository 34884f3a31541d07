package bench

import (
	"cubby/internal/model"
	"cubby/internal/proto/rest"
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
