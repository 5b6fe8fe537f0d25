"""Stopping on SIGTERM and Ctrl-C, even while XLA keeps Python from handling them."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

from lpjax.cli._main import Terminated


@contextlib.contextmanager
def terminable() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that the curves are drawn as after Ctrl-C."""

    def terminate(number: int, frame: object) -> NoReturn:
        signal.signal(number, signal.SIG_IGN)  # Schedulers often send it twice.
        raise Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier or signal.SIG_DFL)


@contextlib.contextmanager
def deadline(patience: Callable[[], float]) -> Iterator[None]:
    """End the process if the block is still running `patience()` seconds after either signal.

    Python runs a handler only once native code returns, but writes to the wake-up socket at once.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    (reader, writer), left = socket.socketpair(), threading.Event()

    def watch() -> None:
        with reader:
            while received := reader.recv(1):
                if (number := received[0]) in (signal.SIGINT, signal.SIGTERM):
                    waited = 0.0
                    while waited < patience():  # It grows if a step ends meanwhile.
                        if left.wait(0.1):
                            return
                        waited += 0.1
                    os.write(2, b"lpjax: interrupted\n")
                    os._exit(128 + number)

    with writer:
        writer.setblocking(False)
        earlier = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(earlier)
            left.set()
