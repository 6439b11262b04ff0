"""Writing WEKA traces: a folder of files, or one file of lines. Nothing is overwritten."""

import gzip
import itertools
import lzma
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from loadgen.base.errors import InputError
from loadgen.base.model import Json, Ref, Trace
from loadgen.workload.corpus import Corpus, Progress
from loadgen.workload.sessions.messages import filler_id, prompt_sizes
from loadgen.workload.sessions.weka_json import MODEL, weka_request, weka_trace

_OPENERS: dict[str, Callable[..., Any]] = {".jsonl": open, ".jsonl.gz": gzip.open, ".jsonl.xz": lzma.open}


def as_weka(corpus: Corpus) -> Iterator[Json]:
    """A log of single requests becomes one trace, since WEKA's ids hold only within one. Text becomes ids."""
    traces = [corpus.load(index) for index in range(len(corpus))] if corpus.format == "log" else []
    if traces and all(map(_is_one_row, traces)):
        rows = [_row(trace) for trace in traces]
        yield weka_trace(Path(corpus.name).name.partition(".")[0], traces[0].block_size, rows)
        return
    for position, trace in zip(corpus.positions, traces or map(corpus.load, range(len(corpus))), strict=True):
        yield corpus.raw(position) or weka_trace(trace.id, trace.block_size, list(_requests(trace)))


def _is_one_row(trace: Trace) -> bool:
    first, *later = trace.streams[0].turns
    return not later and not any(message.text for message in first.added)


def _row(trace: Trace) -> Json:
    turn = trace.streams[0].turns[0]
    message = turn.added[0]
    ids = list(memoryview(message.blocks).cast("q"))
    if trace.shared_ids and len(ids) < turn.total_blocks and message.filler_id != filler_id(trace.id):
        ids.append(message.filler_id)  # its last block is partial, and has an id
    return weka_request(turn.t, MODEL, message.tokens(trace.block_size), turn.max_tokens, ids)


def _requests(trace: Trace) -> Iterator[Json]:
    """The root's requests, each followed by the streams that it spawns, as subagents."""
    ids = _block_ids(trace)

    def of_stream(index: int) -> Iterator[Json]:
        stream = trace.streams[index]
        for k, (turn, tokens) in enumerate(zip(stream.turns, prompt_sizes(stream, trace.block_size), strict=True)):
            yield weka_request(turn.t, MODEL, tokens, turn.max_tokens, ids[index, k])

    for k, request in enumerate(of_stream(0)):
        yield request
        for index, stream in enumerate(trace.streams):
            if stream.spawned_by == k:
                inner = list(of_stream(index))
                yield {"t": inner[0]["t"], "type": "subagent", "agent_id": str(index), "requests": inner}


def _block_ids(trace: Trace) -> dict[Ref, list[int]]:
    """Each turn keeps the ids of the blocks that it shares with an earlier one, and gets new ones for the rest."""
    ids: dict[Ref, list[int]] = {}
    new_ids = itertools.count()
    order = sorted((turn.t, i, k) for i, stream in enumerate(trace.streams) for k, turn in enumerate(stream.turns))
    for _, index, k in order:
        turn = trace.streams[index].turns[k]
        kept = ids.get(turn.source or (index, k - 1), [])[: max(turn.kept_blocks, turn.hit_blocks)]
        ids[index, k] = [*kept, *itertools.islice(new_ids, turn.total_blocks - len(kept))]
    return ids


def write_traces(traces: Iterable[Json], out: Path, progress: Progress = lambda _: None) -> int:
    """Write the traces and give their number. On a failure, what was written is removed."""
    opener = next((how for suffix, how in _OPENERS.items() if out.name.lower().endswith(suffix)), None)
    if out.exists() and (opener or not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: exists already, and is never overwritten")
    count = 0
    try:
        (out.parent if opener else out).mkdir(parents=True, exist_ok=True)
        if opener is not None:
            with opener(out, "xb") as file:
                for trace in traces:
                    file.write(orjson.dumps(trace, option=orjson.OPT_APPEND_NEWLINE))
                    count += 1
                    progress(f"wrote {count:,} trace(s)")
            return count
        for count, trace in enumerate(traces, 1):
            name = re.sub(r"[^\w-]", "_", str(trace.get("id", "")))[:100]
            (out / f"{count:06d}_{name}.json").write_bytes(orjson.dumps(trace))  # lanes take files in name order
            progress(f"wrote {count:,} trace(s)")
    except BaseException:
        if opener is None:
            shutil.rmtree(out, ignore_errors=True)
        else:
            out.unlink(missing_ok=True)
        raise
    return count
