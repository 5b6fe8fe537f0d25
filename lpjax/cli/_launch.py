"""Starting the processes of a run on this machine, and watching over them."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from lpjax.cli._main import signal_of

_LAUNCHED = "LPJAX_LAUNCHED"
_GRACE_SECONDS = 3
_STOPPED = (128 + signal.SIGINT, 128 + signal.SIGTERM)


def launch(argv: list[str], count: int, devices_each: int, given: list[str]) -> int:
    """Run `lpjax ARGV` as `count` processes on the loopback address, and return their status.

    They record `given`, which is the user's own command.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = [f"processes={count}", f"coordinator=127.0.0.1:{probe.getsockname()[1]}"]
    # They import this lpjax, and with -P nothing from a working directory that may be a run's.
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])])
    shared = {**os.environ, _LAUNCHED: json.dumps(given), "PYTHONPATH": os.pathsep.join(paths)}
    with contextlib.ExitStack() as cleanup:
        # Only the first process is heard. The others' last words are kept in case they fail.
        logs = [None, *(cleanup.enter_context(tempfile.TemporaryFile()) for _ in range(1, count))]
        workers = []
        for rank, log in enumerate(logs):
            own = ",".join(map(str, range(rank * devices_each, (rank + 1) * devices_each)))
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "lpjax", *argv, *place, f"process_id={rank}"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=shared | {"JAX_LOCAL_DEVICE_IDS": own},
                start_new_session=True,  # Ctrl-C comes through us, so that each gets it once.
            )
            workers.append(cleanup.enter_context(worker))
            cleanup.callback(worker.kill)
        return _watch(workers, logs)


def follow_launcher() -> list[str] | None:
    """If `launch` started this process, end with the launcher, and return the user's command."""
    if _LAUNCHED not in os.environ:
        return None

    def wait() -> None:
        os.read(0, 1)  # Nothing is ever sent, so this returns when the other end closes.
        with contextlib.suppress(OSError):
            os.write(2, b"lpjax: error: The launching process has stopped, so this one stops.\n")
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    return json.loads(os.environ[_LAUNCHED])


def _watch(workers: list["subprocess.Popen[bytes]"], logs: Sequence[IO[bytes] | None]) -> int:
    failed, forwarded = None, 0
    while failed is None and any(worker.returncode is None for worker in workers):
        try:
            time.sleep(0.05)
            statuses = [worker.poll() for worker in workers]
        except KeyboardInterrupt as interrupt:
            forwarded = signal_of(interrupt)
            for worker in workers:
                worker.send_signal(forwarded)
            continue
        failures = [i for i, status in enumerate(statuses) if status not in (None, 0, *_STOPPED)]
        # JAX aborts a process that has lost another, which is then not the cause.
        failed = min(failures, key=lambda i: statuses[i] == -signal.SIGABRT, default=None)
    if failed is None:
        return workers[0].returncode
    with contextlib.suppress(subprocess.TimeoutExpired):
        workers[0].wait(_GRACE_SECONDS)
    status = workers[failed].returncode
    if status == -forwarded:  # It was still starting up.
        return 128 + forwarded
    if failed == 0 and status == 1:  # It has said why.
        return 1
    how = f"was killed by signal {-status}" if status < 0 else f"failed{_last_words(logs[failed])}"
    raise ChildProcessError(f"Process {failed} of {len(workers)} {how}. The others were stopped.")


def _last_words(log: IO[bytes] | None) -> str:
    if log is None:
        return ""
    log.seek(0)
    _, marker, last = log.read().decode(errors="replace").strip().rpartition("lpjax: error: ")
    words = last if marker else last.rpartition("\n")[2]
    return f" ({words.rstrip('.')})" if words else ""
