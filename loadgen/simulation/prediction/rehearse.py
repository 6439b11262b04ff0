"""Playing a plan against the server model on the virtual clock, into an ordinary run folder."""

import platform
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from loadgen.base.clock import epoch_ns, to_ns
from loadgen.base.model import Reply
from loadgen.base.version import __version__
from loadgen.load.schedule.admission import Share, player_for
from loadgen.load.schedule.records import PromptSize, record_of
from loadgen.load.schedule.session import Dispatch
from loadgen.load.schedule.virtual import LocalTraces, MakePlayer, Rehearsal
from loadgen.plan.options import AFFINITY_HEADERS, Plan
from loadgen.plan.shape import LoadShape
from loadgen.results.folder import folder as names
from loadgen.results.folder.folder import Folder
from loadgen.results.folder.info import RunInfo, SetupInfo, TokenizerInfo, TracesInfo
from loadgen.simulation.prediction.blocks import TracePrompt
from loadgen.simulation.prediction.server import ModelServer
from loadgen.simulation.server.settings import Settings
from loadgen.workload.corpus import Corpus


def rehearse(
    plan: Plan,
    corpus: Corpus,
    settings: Settings,
    out: Path,
    players: Sequence[MakePlayer] | None = None,
    fitted_to: list[str] | None = None,
    settle_s: float = 0.0,
) -> dict[str, float]:
    """Each call starts with empty caches. The folder has one shard, and neither engine metrics nor a client audit.

    With `fitted_to`, the runs that gave the settings, it is a prediction. The first `settle_s` of the plan's duration
    are recorded as warm-up. Gives the parts of the mean TTFT.
    """
    rehearsal, settle_ns = Rehearsal(plan, LocalTraces(len(corpus), cache(corpus.load))), to_ns(settle_s)

    def settling(dispatch: Dispatch) -> bool:
        return settle_ns > 0 and dispatch.due_ns < (rehearsal.began_ns or 0) + settle_ns

    routing_keys = any(name in AFFINITY_HEADERS for name in plan.affinity)
    server = ModelServer(settings, rehearsal.timeline, routing_keys, settling)
    anchor_ns = epoch_ns()  # where the virtual clock's 0 lies
    folder = _new_folder(out, replace(plan, duration=plan.duration - settle_s), corpus, settings, anchor_ns, fitted_to)

    def event(kind: str, virtual_ns: int, **about: object) -> None:
        folder.append(names.EVENTS, {"event": kind, "ns": anchor_ns + virtual_ns, **about})

    event("warmup", 0, shards=["shard 0"])
    shard = names.shard_folder(out, 0)
    shard.mkdir(parents=True)
    with (shard / names.RECORDS).open("wb") as file:
        control = rehearsal.run(
            server,
            players or [partial(player_for, plan, Share(), corpus.arrivals())],
            RecordWriter(file, anchor_ns, settling).write,
        )
    if control.began_ns is not None:
        event("measure", control.began_ns + settle_ns)
    if control.stopped is not None and rehearsal.stopped_ns is not None:
        code, reason = control.stopped
        event("stop", rehearsal.stopped_ns, code=code, reason=reason)
    folder.release_reserve()
    gaps = sum((worker.engine.counters.gaps for worker in server.workers), Counter[int]())
    event("end", rehearsal.now_ns, gaps=sorted(gaps.items()))
    return server.ttft_split_s()


def _new_folder(
    out: Path, plan: Plan, corpus: Corpus, settings: Settings, created_ns: int, fitted_to: list[str] | None
) -> Folder:
    setup = SetupInfo(
        model=plan.model or settings.model,
        simulated=True,
        predicted_from=fitted_to,
        context_window=settings.max_context,
        tokenizer=TokenizerInfo(),
        traces=TracesInfo(corpus.name, corpus.format, len(corpus), corpus.left_out, corpus.digest, corpus.sources),
        latency_from=LoadShape.of(plan, arrival_log=corpus.times is not None).latency_from,
    )
    versions = {"loadgen": __version__, "python": platform.python_version()}
    return Folder(out, RunInfo(created_ns=created_ns, versions=versions, plan=plan, setup=setup))


class RecordWriter:
    """Writes each request's record as it ends."""

    def __init__(self, file: BinaryIO, anchor_ns: int, settling: Callable[[Dispatch], bool] = lambda _: False) -> None:
        self._file, self._anchor_ns, self._settling = file, anchor_ns, settling
        self._written = 0

    def write(self, dispatch: Dispatch, reply: Reply) -> None:
        assert reply.end_ns is not None
        self._written += 1
        # The session replaces a stream's messages only at its next turn, so they are still this turn's.
        prompt = TracePrompt.of(dispatch)
        tokens = reply.input_tokens or sum(message.tokens(prompt.trace.block_size) for message in prompt.messages)
        size, request_id = PromptSize(tokens, prompt.system_tokens), f"rehearsal-0-{self._written}"
        record = record_of(dispatch, reply, size, request_id, 0, reply.end_ns, self._anchor_ns)
        if self._settling(dispatch):
            record.phase = "warmup"
        self._file.write(names.line(record))
