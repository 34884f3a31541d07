package microvm

import (
	"context"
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

// monitorAllowance is for the VMM's own memory, an emulator's translated code, and virtiofsd.
const monitorAllowance = 384 << 20

// Start implements runtime.Runtime. It returns once the agent responds.
func (r *Runtime) Start(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	if options.Memory != "" && len(options.Shares) > 0 {
		return nil, errSharesNeedBoot
	}
	if err := r.Prepare(ctx); err != nil {
		return nil, err
	}
	guestBytes := int64(guestMemoryMB(options.Size)) << 20
	env, err := r.stateDir.Create(options, cgroup.Limits{
		CPUs: options.Size.CPUs, Memory: guestBytes + guestBytes/128 + monitorAllowance, Tasks: 512 + options.Size.CPUs,
	})
	if err != nil {
		return nil, err
	}
	m := newMachine(env)
	if err := r.start(ctx, m, options); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	go m.watchMemoryKills()
	go m.watchForStalls()
	return m, nil
}

func (r *Runtime) start(ctx context.Context, m *machine, options runtime.Options) error {
	assets := r.assets.Load()
	m.config = machineConfig{
		Emulated: assets.noKVM != nil, Modules: filepath.Base(assets.modules), Shares: len(options.Shares) > 0,
	}
	saved := m.config
	if options.Memory != "" {
		if err := options.AwaitChecked(); err != nil {
			return err
		}
	}
	if options.Memory != "" && !options.OnlyFiles {
		if err := hostenv.ReadJSON(filepath.Join(options.Memory, configFile), &saved); err != nil {
			return err
		}
		if options.IsCache && saved != m.config {
			return errors.New("its memory was saved with another accelerator or kernel")
		}
		if err := r.checkProcessors(saved); err != nil {
			return apierr.New(apierr.Failed, "%w", err).WithCode(runtime.UnavailableCode)
		}
		m.config.Emulated = saved.Emulated
	}
	if m.config.Emulated && options.ForbidEmulation {
		return runtime.ErrEmulated
	}
	agentDisk, err := r.agentDisk(ctx, options.Binary)
	if err != nil {
		return err
	}
	if err := m.WriteJSON(configFile, m.config); err != nil {
		return err
	}
	if err := m.makeDisk(ctx, options.Memory); err != nil {
		return err
	}
	if err := m.ReserveDisk(m.Path(diskFile), options); err != nil {
		return err
	}
	disks := [vmlayout.Disks]string{
		vmlayout.Agent: agentDisk, vmlayout.Image: options.Image,
		vmlayout.Modules: assets.modules, vmlayout.Scratch: m.Path(diskFile),
	}
	if err := m.launch(options, BootDir(r.Dir), disks); err != nil {
		return err
	}
	err = m.unlessStalled(ctx, func(ctx context.Context) error { return m.wake(ctx, saved.Modules != m.config.Modules) })
	if err != nil && m.Alive.Err() != nil {
		return errors.New(m.Cause())
	}
	return err
}

// checkProcessors rejects memory that was saved under KVM or emulation, if this host cannot use the same.
func (r *Runtime) checkProcessors(saved machineConfig) error {
	const advice = "resume it with memory: false to keep its files"
	switch noKVM := r.assets.Load().noKVM; {
	case saved.Emulated && !r.AllowEmulation:
		return errors.New("its memory was saved under emulation: start the server with --allow-emulation, or " + advice)
	case !saved.Emulated && noKVM != nil:
		return fmt.Errorf("its memory was saved under KVM, and %w: %s", noKVM, advice)
	}
	return nil
}

func (m *machine) launch(options runtime.Options, bootDir string, disks [vmlayout.Disks]string) (err error) {
	hardware := vmm.Machine{
		Emulated: m.config.Emulated, CPUs: options.Size.CPUs, MemoryMB: guestMemoryMB(options.Size),
		BootDir: bootDir, Console: m.Console, KeepAllocated: options.ReserveDisk,
		// The kernel passes arguments that it does not know to the first process, as environment variables.
		Arguments: append([]string{
			agentapi.RuntimeVariable + "=" + agentapi.InVM, fmt.Sprint(agentapi.MemoryVariable, "=", options.Size.MemoryMB),
		}, kernelArguments...),
	}
	defer func() {
		for _, file := range append(hardware.Disks, hardware.Tap, hardware.Control, hardware.Shares, hardware.State) {
			file.Close()
		}
	}()
	for place, path := range disks {
		flag := os.O_RDONLY
		if place == int(vmlayout.Scratch) {
			flag = os.O_RDWR
		}
		disk, err := os.OpenFile(path, flag, 0)
		if err != nil {
			return err
		}
		hardware.Disks = append(hardware.Disks, disk)
	}
	if hardware.Tap, err = m.CreateLink(link.CreateTap); err != nil {
		return err
	}
	if hardware.Control, err = m.listen(controlSocket); err != nil {
		return err
	}
	pids := []int{0}
	switch {
	case m.config.Shares:
		hardware.Arguments = append(hardware.Arguments, vmlayout.SharesVariable+"=1")
		pids = append(pids, 0)
		hardware.Shares, pids[1], err = m.serveShares(options.Shares)
	case options.Memory != "" && !options.OnlyFiles:
		hardware.State, err = pipeFromFile(filepath.Join(options.Memory, stateFile))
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
	return m.Watch(m.Cause)
}

// pipeFromFile returns a pipe with a file's content. Newer versions of
// QEMU accept no file, and no VMM should have a snapshot's file open.
func pipeFromFile(path string) (*os.File, error) {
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
		// The VMM fails by itself if the state is cut short.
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
	// Env.Watch reaps the process.
	defer func() { _ = cmd.Process.Release() }()
	// A compromised VMM must not grow its disk. The guest's memory may be a file too, so the limit covers that.
	most := uint64(max(m.Size.DiskBytes(), int64(hardware.MemoryMB)<<20))
	_ = unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: most, Max: most}, nil)
	return cmd.Process.Pid, nil
}
