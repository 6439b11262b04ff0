"""Turning the signals that stop a job into calls on its event loop."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from loadgen.run.process.children import STOP_SIGNALS


@contextlib.contextmanager
def handling_signals(on_signal: Callable[[str], None]) -> Iterator[None]:
    """`on_signal` is given the name. A second Ctrl-C raises KeyboardInterrupt."""
    loop, interrupts = asyncio.get_running_loop(), 0

    def handle(number: int, _: FrameType | None) -> None:
        nonlocal interrupts
        if number == signal.SIGINT:
            interrupts += 1
        if interrupts > 1:
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(on_signal, signal.Signals(number).name)

    in_main = threading.current_thread() is threading.main_thread()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [number for number in STOP_SIGNALS if in_main and not (number == signal.SIGHUP and under_nohup)]
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
