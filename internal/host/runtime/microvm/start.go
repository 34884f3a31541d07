package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/link"
	"cubby/internal/host/runtime/microvm/vmm"
	"cubby/internal/model"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/vmlayout"
	"cubby/internal/util/apierr"
)

// guestMemoryMB leaves the commands their whole size, beside the kernel, its tables and the agent.
func guestMemoryMB(size model.Size) int { return size.MemoryMB + size.MemoryMB/32 + 160 }

// monitorAllowance is for the monitor's own memory, an emulator's translated code, and the file server.
const monitorAllowance = 384 << 20

// Start implements runtime.Runtime. It returns once the agent answers.
func (r *Runtime) Start(ctx context.Context, spec runtime.Options) (runtime.Machine, error) {
	if spec.Memory != "" && len(spec.Shares) > 0 {
		return nil, errSharesNeedBoot
	}
	if err := r.Prepare(ctx); err != nil {
		return nil, err
	}
	guestBytes := int64(guestMemoryMB(spec.Size)) << 20
	claimed, err := r.yard.Claim(spec, cgroup.Limits{CPUs: spec.Size.CPUs, Memory: guestBytes + guestBytes/128 + monitorAllowance, Tasks: 512 + spec.Size.CPUs})
	if err != nil {
		return nil, err
	}
	m := newMachine(claimed)
	if err := r.start(ctx, m, spec); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	go m.hearMemoryKills()
	go m.watchForStalls()
	return m, nil
}

func (r *Runtime) start(ctx context.Context, m *machine, spec runtime.Options) error {
	ready := r.kit.Load()
	m.make = machineMake{Emulated: ready.noKVM != nil, Modules: filepath.Base(ready.modules), Shares: len(spec.Shares) > 0}
	saved := m.make
	if spec.Memory != "" {
		if err := spec.AwaitChecked(); err != nil {
			return err
		}
	}
	if spec.Memory != "" && !spec.OnlyFiles {
		encoded, err := os.ReadFile(filepath.Join(spec.Memory, makeFile))
		if err == nil {
			err = json.Unmarshal(encoded, &saved)
		}
		if err != nil {
			return err
		}
		if spec.IsCache && saved != m.make {
			return errors.New("its memory was saved with another accelerator or kernel")
		}
		if err := r.checkProcessors(saved); err != nil {
			return apierr.New(apierr.Failed, "%w", err).WithCode(runtime.UnavailableCode)
		}
		m.make.Emulated = saved.Emulated
	}
	if m.make.Emulated && spec.ForbidEmulation {
		return runtime.ErrEmulated
	}
	agentDisk, err := r.agentDisk(ctx, spec.Binary)
	if err != nil {
		return err
	}
	if err := m.WriteJSON(makeFile, m.make); err != nil {
		return err
	}
	if err := m.makeDisk(ctx, spec); err != nil {
		return err
	}
	disks := [vmlayout.Disks]string{vmlayout.Agent: agentDisk, vmlayout.Image: spec.Image, vmlayout.Modules: ready.modules, vmlayout.Scratch: m.diskPath()}
	if err := m.launch(spec, BootDir(r.Dir), disks); err != nil {
		return err
	}
	ctx, cancel := m.whileAlive(ctx)
	defer cancel()
	err = m.unlessStalled(ctx, func(ctx context.Context) error { return m.wake(ctx, saved.Modules != m.make.Modules) })
	if err != nil && m.Alive.Err() != nil {
		return errors.New(m.Cause())
	}
	return err
}

// checkProcessors refuses memory that was saved on the other kind of processor, unless that kind may run here.
func (r *Runtime) checkProcessors(saved machineMake) error {
	const advice = "resume it with memory: false to keep its files"
	switch noKVM := r.kit.Load().noKVM; {
	case saved.Emulated && !r.AllowEmulation:
		return errors.New("its memory was saved under emulation: start the server with --allow-emulation, or " + advice)
	case !saved.Emulated && noKVM != nil:
		return fmt.Errorf("its memory was saved under KVM, and %w: %s", noKVM, advice)
	}
	return nil
}

func (m *machine) launch(spec runtime.Options, bootDir string, disks [vmlayout.Disks]string) (err error) {
	hardware := vmm.Machine{
		Emulated: m.make.Emulated, CPUs: spec.Size.CPUs, MemoryMB: guestMemoryMB(spec.Size), BootDir: bootDir, Console: m.Console,
		KeepRoom: spec.ReserveDisk,
		// The kernel hands on what it does not know as the first process's variables.
		Arguments: append([]string{agentapi.HomeVariable + "=" + agentapi.InVM, fmt.Sprint(agentapi.MemoryVariable, "=", spec.Size.MemoryMB)}, kernelArguments...),
	}
	defer func() {
		for _, file := range append(hardware.Disks, hardware.Tap, hardware.Control, hardware.Shares, hardware.State) {
			file.Close()
		}
	}()
	for place, path := range disks {
		disk, err := os.OpenFile(path, map[bool]int{false: os.O_RDONLY, true: os.O_RDWR}[place == int(vmlayout.Scratch)], 0)
		if err != nil {
			return err
		}
		hardware.Disks = append(hardware.Disks, disk)
	}
	if hardware.Tap, err = m.Connect(link.CreateTap); err != nil {
		return err
	}
	if hardware.Control, err = m.listen(controlSocket); err != nil {
		return err
	}
	pids := []int{0}
	switch {
	case m.make.Shares:
		hardware.Arguments = append(hardware.Arguments, vmlayout.SharesVariable+"=1")
		pids = append(pids, 0)
		hardware.Shares, pids[1], err = m.serveShares(spec.Shares)
	case spec.Memory != "" && !spec.OnlyFiles:
		hardware.State, err = feed(filepath.Join(spec.Memory, stateFile))
	}
	if err == nil {
		pids[0], err = m.startMonitor(hardware)
	}
	if err != nil {
		return err
	}
	if err := m.WriteJSON(hostenv.PIDsFile, pids); err != nil {
		return err
	}
	return m.watch()
}

// feed gives a pipe with a file's content. Newer QEMUs take no file, and none should hold a snapshot's.
func feed(path string) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// A larger pipe only saves time.
	_, _ = unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	go func() {
		defer file.Close()
		defer writer.Close()
		// The monitor fails by itself if the state is cut short.
		_, _ = io.CopyBuffer(struct{ io.Writer }{writer}, struct{ io.Reader }{file}, make([]byte, 1<<20))
	}()
	return reader, nil
}

func (m *machine) startMonitor(hardware vmm.Machine) (pid int, err error) {
	cmd, enter, err := jailed(hardware)
	if err != nil {
		return 0, err
	}
	if err := m.Cgroup.StartAfter(enter, cmd); err != nil {
		return 0, fmt.Errorf("starting the monitor: %w", err)
	}
	// The berth reaps it.
	defer func() { _ = cmd.Process.Release() }()
	// One that is taken over must not make its disk grow. Its memory may be a file too.
	most := uint64(max(m.Size.DiskBytes(), int64(hardware.MemoryMB)<<20))
	_ = unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: most, Max: most}, nil)
	return cmd.Process.Pid, nil
}
