"""Choose the sub-command, and turn its failures into one message and a status."""

import importlib
import os
import sys
from importlib.metadata import version

_COMMANDS = ("train", "bench")
_USAGE = """\
usage: lpjax COMMAND [ARGUMENT ...]

commands:
  train  train a residual network and write a run folder
  bench  time the solvers on this machine

`lpjax COMMAND --help` describes a command, and `lpjax --version` prints the version."""


def main(argv: list[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    try:
        _dispatch(*(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("lpjax: interrupted", file=sys.stderr)
        return 130
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if os.environ.get("LPJAX_TRACEBACK") == "1":
            raise
        print(f"lpjax: error: {error}", file=sys.stderr)
        return 1
    return 0


def _dispatch(command: str = "--help", *arguments: str) -> None:
    if command in ("-h", "--help"):
        print(_USAGE)
    elif command == "--version":
        print(f"lpjax {version('lpjax')}")
    elif command in _COMMANDS:
        # Imported late, so that no command needs another's dependencies.
        importlib.import_module(f"lpjax.cli._{command}").run(list(arguments))
    else:
        raise ValueError(f"Unknown command {command!r}. Choose from {', '.join(_COMMANDS)}.")
