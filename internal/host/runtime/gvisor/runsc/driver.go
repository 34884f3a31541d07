package runsc

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"gvisor.dev/gvisor/pkg/log"
	"gvisor.dev/gvisor/runsc/config"
	"gvisor.dev/gvisor/runsc/flag"
	"gvisor.dev/gvisor/runsc/sandbox"

	"cubby/internal/host/runtime/gvisor"
)

const (
	// here is the machine's folder under a path that is the same for every
	// machine, as a restore requires, and short enough for a socket address.
	here = "/proc/self/cwd/"
	// containerID can be fixed, since each machine has a state folder of its own.
	containerID  = "sandbox"
	platformName = "systrap"
)

var flags = []string{
	"--overlay2=root:dir=" + here,
	"--ignore-cgroups",
	"--host-settings=ignore",
	"--allow-suid",
	// Each saves a hand-over between threads on every packet.
	"--qdisc=none", "--network-processors-per-channel=1",
	// The agent limits processes with it. gVisor's v1 lets some forks past the limit.
	"--in-sandbox-cgroup=v2",
	// Without this, "sudo kill -9 1" would end the sandbox.
	"--signal-unkillable-policy=linux",
	// gVisor's kernel then runs as nobody and cannot open a host file at all.
	"--directfs=false",
	// A clone's connections to the outside have no other end.
	"--allow-live-tcp-migration=false",
	// A restore always lists the mount of volumes, and a boot never does. The rest of the spec depends only on the build.
	"--restore-spec-validation=ignore",
}

func drive(verb string, request []byte) int {
	// The server may die at any moment, and the driver must survive to undo its halt.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	collectRarely()
	log.SetTarget(&log.Writer{Next: io.Discard})
	var err error
	switch verb {
	case gvisor.VerbStart:
		err = runVerb(start, request)
	case gvisor.VerbSave:
		err = runVerb(save, request)
	case gvisor.VerbOOMKill:
		err = runVerb(oomKill, request)
	default:
		err = fmt.Errorf("this build of Cubby cannot %s a sandbox", verb)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func runVerb[Request any](verb func(*config.Config, Request) error, encoded []byte) error {
	var request Request
	flagSet := flag.NewFlagSet("runsc", flag.ContinueOnError)
	config.RegisterFlags(flagSet)
	if err := errors.Join(json.Unmarshal(encoded, &request), flagSet.Parse(flags)); err != nil {
		return err
	}
	conf, err := config.NewFromFlags(flagSet)
	if err != nil {
		return err
	}
	return verb(conf, request)
}

// halt stops every guest process. Halts nest, so two drivers cannot undo each other's.
func halt() (kernel *sandbox.Sandbox, resume func() error, err error) {
	kernel = &sandbox.Sandbox{ID: containerID, ControlSocketPath: here + controlSocket}
	return kernel, func() error { return kernel.Resume(containerID) }, kernel.Pause(containerID)
}

// respondAndWait prints the response, and returns when the server closes the driver's input or dies.
func respondAndWait(response any) {
	_ = json.NewEncoder(os.Stdout).Encode(response)
	_, _ = io.Copy(io.Discard, os.Stdin)
}
