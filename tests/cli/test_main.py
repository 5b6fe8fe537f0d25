import subprocess
import sys

import pytest

from lpjax.cli import main


@pytest.mark.parametrize("argv", [[], ["--help"]])
def test_help_lists_the_commands(argv, capsys):
    assert main(argv) == 0
    assert {"train", "report", "predict", "run", "bench"} <= set(capsys.readouterr().out.split())


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("lpjax 0.")


def test_unknown_command_is_named(capsys):
    assert main(["trian"]) == 1
    assert "Unknown command 'trian'. Did you mean 'train'?" in capsys.readouterr().err


def test_traceback_on_request(monkeypatch):
    monkeypatch.setenv("LPJAX_TRACEBACK", "1")
    with pytest.raises(ValueError, match="trian"):
        main(["trian"])


def test_interrupt_inside_a_finaliser_is_not_lost():
    code = """
import signal, threading, time
from lpjax.cli import _main

class Interrupted:
    def __del__(self):
        raise KeyboardInterrupt

def command():
    Interrupted()
    for _ in range(500):
        time.sleep(0.01)

start = threading.Thread.start  # On a busy machine it is slow to return.
threading.Thread.start = lambda thread: (start(thread), time.sleep(0.1))
signal.signal(signal.SIGINT, signal.default_int_handler)
_main._dispatch = command
_main.main()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "lpjax: interrupted\n")
