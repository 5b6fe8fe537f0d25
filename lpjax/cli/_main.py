"""Choose the sub-command, and turn its failures into one message and a status."""

import _thread
import importlib
import os
import re
import signal
import sys
import threading
import time
import traceback
from importlib.metadata import version
from types import FrameType

import jax

from lpjax.cli._suggest import unknown_choice

_COMMANDS = ("train", "resume", "report", "predict", "run", "bench")
_SIGNALLED = 128  # plus the signal's number, as shells report it
# XLA quotes the Python frames of an error that was raised inside a compiled program.
_FRAMES = re.compile(r"^.*Traceback \(most recent call last\):\n(?:[ \t].*\n)*", re.MULTILINE)
_USAGE = """\
usage: lpjax COMMAND [ARGUMENT ...]

commands:
  train    train a residual network and write a run folder
  resume   continue a run from its checkpoint
  report   compare runs in a table and a figure
  predict  apply a trained network to a table
  run      run a config file of the C++ reference code
  bench    time the solvers on this machine

`lpjax COMMAND --help` describes a command, and `lpjax --version` prints the version."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends training as Ctrl-C does."""


def signal_of(interrupt: KeyboardInterrupt) -> signal.Signals:
    return signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT


def message_of(error: Exception) -> str:
    return _FRAMES.sub("", str(error)).strip() or type(error).__name__


def main(argv: list[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    if argv is not None:
        return _run(argv)
    if os.environ.get("HYDRA_FULL_ERROR") == "1":
        os.environ["LPJAX_TRACEBACK"] = "1"
    sys.unraisablehook = _repeat_lost_interrupt
    status = _run(sys.argv[1:])
    # A normal exit crashes if XLA is still compiling on another thread, and waits for minutes if
    # another process of the job is not there to exit with.
    if status > _SIGNALLED or (status and jax.distributed.is_initialized()):
        sys.stdout.flush()
        os._exit(status)
    return status


def _run(argv: list[str]) -> int:
    try:
        return _dispatch(*argv) or 0
    except KeyboardInterrupt as interrupt:
        print("lpjax: interrupted", file=sys.stderr)
        return _SIGNALLED + signal_of(interrupt)
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if os.environ.get("LPJAX_TRACEBACK") == "1":
            raise
        print(f"lpjax: error: {message_of(error)}", file=sys.stderr)
        return 1


def _dispatch(command: str = "--help", *arguments: str) -> int | None:
    if command in ("-h", "--help"):
        print(_USAGE)
    elif command == "--version":
        print(f"lpjax {version('lpjax')}")
    elif command in _COMMANDS:
        # Imported late, so that no command needs another's dependencies.
        module = importlib.import_module(f"lpjax.cli._{command}")
        try:
            return module.run(list(arguments))
        except jax.errors.JaxRuntimeError as error:  # Such as running out of memory.
            raise ValueError(str(error)) from error
    else:
        raise unknown_choice("command", command, _COMMANDS)
    return None


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in JAX's garbage-collector callback, so send it again."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        arguments = sys._getframe(), threading.get_ident(), signal_of(lost.exc_value)
        threading.Timer(0.05, _interrupt_after, arguments).start()
    elif str(lost.exc_value) != "Event loop is closed":  # Shards still read after one failed.
        sys.__unraisablehook__(lost)


def _interrupt_after(hook: FrameType, thread: int, number: signal.Signals) -> None:
    """Wait until `thread` has left `hook`, inside which the interrupt would be lost for good."""
    while (top := sys._current_frames().get(thread)) and hook in dict(traceback.walk_stack(top)):
        time.sleep(0.01)
    _thread.interrupt_main(number)
