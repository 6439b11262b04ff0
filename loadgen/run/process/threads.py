"""Blocking work beside the coordinator's event loop, in threads that never hold up the exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from loadgen.run.process.priority import yield_cpu

T = TypeVar("T")


def in_thread(work: Callable[[], T], background: bool = False) -> asyncio.Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        if background:
            yield_cpu()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    wrapped = asyncio.wrap_future(future)
    wrapped.add_done_callback(lambda done: done.cancelled() or done.exception())  # it may be abandoned unread
    return wrapped
