package runtime

import (
	"testing"

	"cubby/e2e/harness"
)

// Systrap maps a table named [usertrap] into a process when it first patches one of its system calls.
func TestOnlyLongRunningProgramsHaveTheirSystemCallsPatched(t *testing.T) {
	t.Parallel()
	sb := harness.Start(t, harness.Options{}).Create(t, nil)
	harness.WantOutput(t, sb, `cat /proc/self/maps | grep -c usertrap || true`, "0")
	harness.WantOutput(t, sb, `for i in {1..100}; do /bin/true; done; cat /proc/$$/maps | grep -c usertrap`, "1")
}

// The child is too new to be patched, but inherits a patched read, which the stop interrupts.
func TestAPatchedSystemCallRestartsInANewProcess(t *testing.T) {
	t.Parallel()
	sb := harness.Start(t, harness.Options{}).Create(t, nil)
	harness.WantOutput(t, sb, `python3 - <<'END'
import ctypes, mmap, os, signal, time

# nop; mov $0, %eax; syscall; ret. Systrap reads one byte before the mov.
original = bytes.fromhex("90 b800000000 0f05 c3")
code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
code.write(original)
signature = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
read = signature(ctypes.addressof(ctypes.c_char.from_buffer(code)))
source, sink = os.pipe()
byte = ctypes.create_string_buffer(1)
for _ in range(1000):
    read(source, byte, 0)
print("patched:", code[:len(original)] != original)

child = os.fork()
if child == 0:
    os._exit(read(source, byte, 1))
while open(f"/proc/{child}/stat").read().split()[2] != "S":
    time.sleep(0.01)
os.kill(child, signal.SIGSTOP)
os.waitpid(child, os.WUNTRACED)
os.kill(child, signal.SIGCONT)
os.write(sink, b"x")
print("read:", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
END`, "patched: True\nread: 1")
}
