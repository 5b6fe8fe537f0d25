"""Holding Ctrl-C and SIGTERM back until the step has been saved."""

import signal
import threading
from typing import Any, Self

from lpjax.training._processes import largest


class HeldSignals:
    """Notes a signal from `hold` on, and delivers it on leaving. A second Ctrl-C is not held."""

    def __init__(self) -> None:
        self._received = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        return self

    def hold(self) -> None:
        if self._handlers or threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                # A handler that was not set from Python reads as None, and cannot be put back.
                self._handlers[number] = signal.signal(number, self._note) or signal.SIG_DFL

    def pending(self) -> bool:
        """Whether any process has had a signal. All get the same answer, so they stop together."""
        agreed = largest(self._received)
        if agreed:
            self._received = agreed
        return bool(agreed)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._received and error is None:
            signal.raise_signal(self._received)
            raise KeyboardInterrupt  # The handler let the program live, but training has stopped.

    def _note(self, number: int, frame: object) -> None:
        self._received = number
        if number == signal.SIGINT:
            signal.signal(number, self._handlers[number])
