"""A shard: the process that sends requests and stamps replies. Nothing slow may run on its loop."""

import asyncio
import gc
import os
import signal
import socket
from time import monotonic_ns
from typing import Any

import uvloop

from loadgen.base.clock import NS_PER_S, TIMER_STEP_S, Timeline
from loadgen.base.errors import InputError
from loadgen.base.model import Record, Reply, outcome
from loadgen.load.schedule.admission import player_for
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.session import Dispatch
from loadgen.load.schedule.shard_control import Measure, Order, ShardControl, StopSending
from loadgen.results.folder import folder as names
from loadgen.run.process.channel import Channel, Closed, Unwritable
from loadgen.run.process.children import STOP_SIGNALS
from loadgen.run.process.limits import raise_file_limit
from loadgen.run.process.priority import wake_promptly
from loadgen.run.shard.assignment import Assignment
from loadgen.run.shard.lag import LagWatch
from loadgen.run.shard.messages import (
    CannotStart,
    FromShard,
    RecordsWritten,
    SessionsDrawn,
    Signalled,
    ToShard,
    TraceSent,
)
from loadgen.run.shard.sender import Sender
from loadgen.run.shard.traces import TraceCache

FLUSH_S = 0.25
FLUSHES_PER_AUDIT = 4


class Shard:
    """One run's part. It lives from its assignment until it has nothing more to send or wait for."""

    def __init__(self, assignment: Assignment, channel: Channel[ToShard, FromShard]) -> None:
        self._assignment, self._channel = assignment, channel
        self._loop = asyncio.get_running_loop()
        self._folder = names.shard_folder(assignment.folder, assignment.share.shard)
        self._timeline = Timeline(monotonic_ns, self._arm)
        self._traces = TraceCache(assignment, channel.send)
        self._appender, self._watch = names.Appender(), LagWatch(assignment.anchor_ns)
        self._sender = Sender(assignment, self._ended, self._watch.stalled_ns)
        self._player = player_for(
            assignment.plan, assignment.share, assignment.recorded_times, self._timeline, self._traces, self._send
        )
        self._control = ShardControl(self._player, self._sender.cancel_all, self._note_unsent)
        self._lines: list[bytes] = []
        self._flushes = self._unsent = 0
        self._alarm: asyncio.TimerHandle | None = None
        self._report_due = self._seemed_idle = False
        self.done: asyncio.Future[None] = self._loop.create_future()
        self._player.warm_up()
        self._beat()

    def obey(self, order: Order) -> None:
        if isinstance(order, Measure):
            gc.freeze()  # the collector then never walks what was loaded so far
            self._audit()
        self._control.obey(order)
        self._report_soon()

    def receive(self, answer: TraceSent | SessionsDrawn) -> None:
        if isinstance(answer, TraceSent):
            self._traces.receive(answer.position, answer.packed)
        else:
            self._traces.receive_drawn(answer)
        self._report_if_idle()

    def _send(self, dispatch: Dispatch) -> None:
        self._sender.send(dispatch)
        if self._seemed_idle:
            self._report_soon()

    def _ended(self, dispatch: Dispatch, record: Record) -> None:
        error = record.error
        result = outcome(error.kind if error else None)
        self._lines.append(names.line(record))
        self._control.count(dispatch.warmup, not dispatch.stream, result, error.message if error else "")
        self._player.ended(dispatch, result)
        self._report_if_idle()

    def _note_unsent(self, dispatch: Dispatch, reply: Reply) -> None:
        assignment, shard = self._assignment, self._assignment.share.shard
        self._unsent += 1
        request_id = f"{assignment.nonce:x}-{shard}-unsent-{self._unsent}"
        record = record_of(dispatch, reply, PromptSize(), request_id, shard, monotonic_ns(), assignment.anchor_ns)
        self._lines.append(names.line(record))

    def _arm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        if (due_ns := self._timeline.next_due_ns()) is not None and not self.done.done():
            wait_s = (due_ns - monotonic_ns()) / NS_PER_S
            self._alarm = self._loop.call_later(max(wait_s, TIMER_STEP_S) if wait_s > 0 else 0, self._fire)

    def _fire(self) -> None:
        self._timeline.fire()
        self._arm()
        self._report_if_idle()

    def _report_if_idle(self) -> None:
        if not self._player.in_flight:
            self._report_soon()

    def _report_soon(self) -> None:
        if not self._report_due:
            self._report_due = True
            self._loop.call_soon(self._report)

    def _report(self) -> None:
        self._report_due = False
        if self.done.done():
            return
        status = self._control.status()
        self._seemed_idle = not status.in_flight
        if status.finished:
            self._finish()
        self._channel.send(status)

    def _beat(self) -> None:
        self._pulse: asyncio.TimerHandle = self._loop.call_later(FLUSH_S, self._beat)
        self._flush()
        if not self._flushes % FLUSHES_PER_AUDIT:
            self._audit()
        self._flushes += 1
        self._report_soon()

    def _flush(self) -> None:
        if self._lines:
            data, self._lines = b"".join(self._lines), []
            self._appender.append(self._folder / names.RECORDS, data)
            self._channel.send(RecordsWritten(data))
        if self._appender.error is not None:
            self._channel.send(Unwritable(self._appender.error))

    def _audit(self) -> None:
        self._appender.append(
            self._folder / names.AUDIT, names.line(self._watch.take(self._sender.gap_histogram.take()))
        )

    def _finish(self) -> None:
        self.done.set_result(None)
        self._arm()
        self._pulse.cancel()
        self._watch.close()
        self._sender.close()
        self._audit()
        self._flush()
        self._appender.close()
        self._flush()  # for an error in the last write
        gc.unfreeze()


async def _serve(connection: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    closed = asyncio.Event()
    shard: Shard | None = None

    def hear(message: ToShard | Closed) -> None:
        nonlocal shard
        if isinstance(message, Assignment):
            try:
                raise_file_limit(message.plan.conc // message.share.shards)
                shard = Shard(message, channel)
            except InputError as error:  # on another node
                channel.send(CannotStart(str(error)))
        elif isinstance(message, Closed):
            closed.set()
        elif shard is None or shard.done.done():
            return
        elif isinstance(message, TraceSent | SessionsDrawn):
            shard.receive(message)
        else:
            shard.obey(message)

    def crash(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """A lost callback would leave a lane waiting for ever. A dead shard is at least named."""
        loop.default_exception_handler(context)
        os._exit(1)

    loop.set_exception_handler(crash)
    channel: Channel[ToShard, FromShard] = Channel(hear)
    await channel.connect(connection)
    for number in set(STOP_SIGNALS) - {signal.SIGHUP}:
        loop.add_signal_handler(number, channel.send, Signalled(number.name))
    await closed.wait()
    if shard is not None and not shard.done.done():  # the coordinator was killed
        shard.obey(StopSending(0))
        await shard.done


def main(connection: socket.socket) -> None:
    gc.freeze()
    gc.set_threshold(2000, 5, 50)
    wake_promptly()
    uvloop.run(_serve(connection))
