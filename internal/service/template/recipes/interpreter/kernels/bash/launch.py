"""Starts bash_kernel, with a shell that is quick, safe to interrupt, and fails a cell on `exit`."""

import importlib
import itertools
import json
import os
import re
import signal
import sys
from typing import Any

import kernelbase
import pexpect

sys.modules["ipykernel.kernelbase"] = kernelbase
kernel: Any = importlib.import_module("bash_kernel.kernel")

# A carriage return at the very end may be half of the terminal's CRLF.
LAST_LINE_END = r"(\n|\r(?=[^\n]))(?=[^\r\n]*\r?\Z)"


class Shell(kernel.IREPLWrapper):  # type: ignore[misc]
    """Passes each interrupt on as Ctrl-C, and never leaves a cell before its prompt.

    Bash misses a Ctrl-C that comes as it starts a program. bash_kernel would answer the
    second by giving up on the cell, and type the next one into a shell that is still busy.
    """

    interrupted = False
    in_cell = False

    def __init__(self, child: Any, *args: Any, **kwargs: Any) -> None:
        # pexpect would sleep before each line that it sends, for seconds in all at a start.
        child.delaybeforesend = None
        super().__init__(child, *args, **kwargs)

    def interrupt(self) -> None:
        self.interrupted = True
        if self.in_cell:
            self.child.sendintr()

    def run_command(self, command: str, timeout: float | None = -1) -> Any:
        if command == "{ echo $?; } 2>/dev/null":
            # After a cell's `exec >file`, only standard input is still the terminal.
            command = "{ builtin echo $? >&0; } 2>/dev/null"
        return super().run_command(command, timeout)

    def _expect_prompt(self, timeout: float | None = -1) -> Any:
        # Only a cell has no timeout.
        if timeout is not None:
            return super()._expect_prompt(timeout)
        self.in_cell = True
        try:
            if self.interrupted:
                self.child.sendintr()
            prompt = self._follow_cell()
        finally:
            self.in_cell = False
        if self.interrupted:
            self._skip_spare_prompts()
        return prompt

    def _follow_cell(self) -> int:
        prompts = [self.ps1_re, self.ps2_re]
        while True:
            # All the lines that have arrived go together, since each message takes a millisecond.
            found: int = self.child.expect([*prompts, LAST_LINE_END], timeout=None)
            at_prompt = found < len(prompts)
            output = self.child.before + ("" if at_prompt else self.child.after)
            # bash_kernel would take a program's own CRLF for the terminal's.
            for piece in re.split(r"(?<=\r)", output.replace("\r\n", "\n")):
                if piece and not self.interrupted:
                    self.line_output_callback(piece)
            if at_prompt:
                return found

    def _skip_spare_prompts(self) -> None:
        """A Ctrl-C that finds the shell idle brings one more prompt, and may eat what is typed."""
        for seconds in itertools.count(1):
            mark = os.urandom(16).hex()
            # The quotes tell the answer from the terminal's echo.
            self.child.sendline(f"  builtin echo {mark}''. >&0")
            if self.child.expect_exact([f"{mark}.", pexpect.TIMEOUT], timeout=seconds) == 0:
                self._expect_prompt()
                return


class Kernel(kernel.BashKernel):  # type: ignore[misc]
    def pre_handler_hook(self) -> None:
        self.bashwrapper.interrupted = False

    def do_execute(self, code: str, silent: bool) -> Any:
        reply = super().do_execute(code, silent)
        if self.bashwrapper.interrupted:
            return {"status": "abort", "execution_count": self.execution_count}
        return reply

    def _start_bash(self) -> None:
        ended = getattr(self, "bashwrapper", None)
        super()._start_bash()
        if ended:
            ended.child.close()
            killer = ended.child.signalstatus
            # The kernel goes on to ask the new shell for the cell's status.
            status = 128 + killer if killer else ended.child.exitstatus
            self.bashwrapper.run_command(f"(exit {status})")


kernel.IREPLWrapper = Shell
with open(sys.argv[sys.argv.index("-f") + 1]) as file:
    bash = Kernel(connection=json.load(file))
# In place of KeyboardInterrupt, which could come between any two steps.
signal.signal(signal.SIGINT, lambda *_: bash.bashwrapper.interrupt())
bash.serve()
