"""Runs once in each IPython kernel, as the module _cubby.

It must work in any template, so it needs nothing but ipykernel, and imports no
large package before the user does.
"""

from __future__ import annotations

import codecs
import contextlib
import functools
import gc
import importlib
import importlib.machinery
import json
import math
import os
import random
import select
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import zmq
from IPython import get_ipython
from IPython.display import display

# A larger data frame is shown as text and HTML only.
MAX_FRAME_CELLS = 1_000_000
PRELOADED = ("numpy.random", "pandas", "matplotlib.pyplot", "e2b_charts")
# What a pipe holds, unless a program enlarges it.
PIPE_BYTES = 1 << 16

shell = get_ipython()


def set_variable(name: str, value: str | None) -> None:
    """Sets or removes a variable, and applies the effects that Python applies only at start-up."""
    old = os.environ.pop(name, "")
    if value is not None:
        os.environ[name] = value
    if name == "TZ":
        time.tzset()
    elif name == "PYTHONPATH":
        stale = {os.path.abspath(folder) for folder in old.split(":") if folder}
        fresh = [os.path.abspath(folder) for folder in (value or "").split(":") if folder]
        sys.path[:] = fresh + [folder for folder in sys.path if folder not in stale]


def reseed() -> None:
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def is_a(value: object, module: str, name: str) -> bool:
    """Like isinstance, for a class whose module may not be imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain_value(value: Any) -> object:
    """Returns a substitute for a value that JSON has no type for."""
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if is_a(value, "numpy", "datetime64"):
        return str(value)
    if is_a(value, "numpy", "generic") or is_a(value, "numpy", "ndarray"):
        return value.tolist()
    return str(value)


def as_json(value: object) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        # No client could parse NaN or an infinity.
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    if isinstance(value, dict):
        return {as_json_key(key): as_json(item) for key, item in value.items()}
    return as_json(plain_value(value))


def as_json_key(key: object) -> str:
    plain = as_json(key)
    return plain if isinstance(plain, str) else json.dumps(plain)


def structured_forms(value: Any) -> dict[str, object]:
    if isinstance(value, (list, dict)):
        return {"application/json": as_json(value)}
    if is_a(value, "pandas", "DataFrame") and value.size <= MAX_FRAME_CELLS:
        columns = {str(name): column.tolist() for name, column in value.items()}
        return {"e2b/data": as_json(columns)}
    if is_a(value, "matplotlib.figure", "Figure"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            chart = importlib.import_module("e2b_charts").chart_figure_to_dict(value)
        return {"e2b/chart": as_json(chart)} if chart else {}
    return {}


def add_structured_forms() -> None:
    usual_format = shell.display_formatter.format

    def format_value(value: object, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        forms, metadata = usual_format(value, *args, **kwargs)
        # A value that has no structured form keeps its usual representations.
        with contextlib.suppress(Exception):
            forms = forms and {**structured_forms(value), **forms}
        return forms, metadata

    shell.display_formatter.format = format_value
    shell.display_formatter.formatters["text/plain"].max_seq_length = 0


def display_images(pillow: ModuleType) -> None:
    """Makes an image a result when it is shown, or saved under a name."""
    usual_save = pillow.Image.save
    kernel_pid = os.getpid()

    @functools.wraps(usual_save)
    def save(image: object, fp: object, *args: Any, **kwargs: Any) -> None:
        usual_save(image, fp, *args, **kwargs)
        if isinstance(fp, (str, os.PathLike)) and os.getpid() == kernel_pid:
            display(image)

    pillow.Image.save = save
    pillow.Image.show = lambda image, title=None: display(image)


def keep_fallback_fonts(matplotlib: ModuleType) -> None:
    """Keeps the fonts that matplotlibrc falls back on when a style, or seaborn, picks another."""
    fallbacks = matplotlib.rcParams["font.family"][1:]
    usual_check = matplotlib.rcParams.validate["font.family"]
    matplotlib.rcParams.validate["font.family"] = lambda families: list(
        dict.fromkeys(usual_check(families) + fallbacks)
    )


class AfterImport:
    """A finder that calls a function with a module, once that is imported."""

    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self.name, self.action = name, action
        if name in sys.modules:
            action(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec: Any = name == self.name and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        usual_exec = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            usual_exec(module)
            # A version with different internals must still import.
            with contextlib.suppress(AttributeError, KeyError):
                self.action(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec  # type: ignore[no-any-return]


class Capture:
    """Turns what child processes and C code write to a file descriptor into a cell's output.

    ipykernel's own capture lets a cell end before its output is read, and splits characters.
    """

    def __init__(self, descriptor: int, stream: Any) -> None:
        self.stream, self.lock = stream, threading.Lock()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.pipe, write_end = os.pipe()
        os.set_blocking(self.pipe, False)
        os.dup2(write_end, descriptor)
        os.close(write_end)
        stream.fileno = lambda: descriptor
        threading.Thread(target=self.follow, name="cubby-output", daemon=True).start()
        shell.events.register("post_run_cell", lambda _: self.forward())

    def follow(self) -> None:
        while select.select([self.pipe], [], []) and self.forward():
            pass

    def forward(self) -> bool:
        """Forwards all that the pipe holds, and returns whether the pipe is still open."""
        with self.lock:
            try:
                data = os.read(self.pipe, PIPE_BYTES)
            except BlockingIOError:
                return True
            self.stream.write(self.decoder.decode(data))
            return bool(data)


def keep_all_output() -> None:
    Capture(1, sys.stdout)
    Capture(2, sys.stderr)
    # Past its high-water mark, the socket would silently drop what a slow client has yet to read.
    thread = shell.kernel.iopub_thread
    thread.schedule(lambda: thread.socket.setsockopt(zmq.SNDHWM, 0))
    # ipykernel asks programs for colour, which is noise to a reader that is no terminal.
    for name in ("CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR"):
        os.environ.pop(name, None)
    os.environ["TERM"] = "dumb"


def survive_exit() -> None:
    """Makes exit() end the cell. IPython's own runs on, and ends the kernel during a later one."""
    for names in (shell.user_ns, shell.user_ns_hidden):
        names.update(exit=sys.exit, quit=sys.exit)
    warnings.filterwarnings("ignore", "To exit: use")


def warm_up() -> None:
    """Does the slow work of a first cell in advance, without any effect that a cell can see."""
    preload()
    shell.display_formatter.format(2)


@functools.cache
def preload() -> None:
    # A Jupyter kernel that has run cells was restored from a user's snapshot.
    if shell.execution_count > 1:
        return
    for name in PRELOADED:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    if pandas := sys.modules.get("pandas"):
        shell.display_formatter.format(pandas.DataFrame({"a": [1.5], "b": ["text"]}))
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        figure, axes = pyplot.subplots()
        axes.plot([1, 2])
        shell.display_formatter.format(figure)
        pyplot.close(figure)
    try:
        json.loads("")
    except ValueError:
        shell.InteractiveTB.structured_traceback(*sys.exc_info())
    # The garbage collector would otherwise walk all of this, and so page it in, in every sandbox.
    gc.collect()
    gc.freeze()


# debugpy was hidden only for ipykernel's launch.
if sys.modules.get("debugpy", True) is None:
    del sys.modules["debugpy"]
add_structured_forms()
keep_all_output()
survive_exit()
AfterImport("PIL.Image", display_images)
AfterImport("matplotlib", keep_fallback_fonts)
