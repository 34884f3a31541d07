//go:build privileged

package footprint

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestOfReadsARealProcess(t *testing.T) {
	if _, bytes, _ := Of(os.Getpid()); bytes <= 0 {
		t.Errorf("this test holds %d bytes", bytes)
	}
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	pid := cmd.Process.Pid
	if group, _, ok := Of(pid); !ok || int(group) != pid {
		t.Errorf("the leader of group %d gave %d, %v", pid, group, ok)
	}
	_, _ = cmd.Process.Kill(), cmd.Wait()
	if _, _, ok := Of(pid); ok {
		t.Error("it is still counted after its end")
	}
}
