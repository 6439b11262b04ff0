"""Successful replies that cannot give a true figure, and which figures they void."""

from typing import NamedTuple

import numpy as np

from loadgen.base.model import Json
from loadgen.base.reasons import Code
from loadgen.load.endpoints.base import OUTPUT_LIMITS
from loadgen.results.figures.latency import Latencies
from loadgen.results.figures.tokens import too_long
from loadgen.results.folder.table import Floats, Mask, Table
from loadgen.results.verdict.doubt import moves_rank

STRAY_SHARE = 0.01
"""A request that went wrong biases a figure as a slow one does not, so fewer are let pass. It is InferenceX's limit."""
BURST_ITL_S, SLOWEST_HIDDEN_ITL_S = 0.0002, 0.001  # no engine decodes 5,000 tokens a second for one request
BURST_CHUNKS, BURST_TOKENS = 16, 128  # a stream interval puts up to 100 tokens into a chunk, but sends each at once
HELD_CHUNKS, HELD_S = 8, 0.02


class UnusableReplies(NamedTuple):
    """Replies of one kind. They void nothing if they are too few to matter."""

    code: Code
    words: str
    voids: tuple[str, ...]  # metrics, and "throughput"


def unusable_replies(ok: Table, values: Latencies, read_late_s: Floats, extra_body: Json) -> list[UnusableReplies]:
    """`read_late_s` is how long each reply's first token may have lain unread."""
    found = []
    voids: tuple[str, ...]

    def count(mask: Mask) -> str:
        return f"{mask.sum():,} of {len(ok):,} replies"

    if (no_usage := np.isnan(ok["input_tokens"] + ok["output_tokens"])).any():
        voids = ("itl", "throughput") if no_usage.mean() > STRAY_SHARE else ()
        found.append(
            UnusableReplies(
                "no_usage", f"{count(no_usage)} had no usage, or a wrong one, so their tokens are unknown", voids
            )
        )
    if (overlong := too_long(ok)).any() and not any(extra_body.get(name) for name in OUTPUT_LIMITS):
        voids = ("e2el",) if overlong.mean() > STRAY_SHARE else ()
        found.append(UnusableReplies("overlong", f"{count(overlong)} were longer than asked", voids))
    if (buffered := _buffered(ok, read_late_s)).any():
        moved = buffered.mean() > 0.5 or any(_moves(values[name], buffered) for name in ("ttft", "itl"))
        words = (
            f"{count(buffered)} came in bursts: something buffers the stream, as nginx does by default, and delays TTFT"
        )
        found.append(UnusableReplies("buffered", words, ("itl",) if moved else ()))
    return found


def _buffered(ok: Table, read_late_s: Floats) -> Mask:
    """Either the whole reply came at once after a wait that could hold its decoding, or its first chunks did."""
    tokens, chunks, held = ok["output_tokens"] - ok["hidden_tokens"], ok["chunks"], ok["first_read_chunks"]
    streaming_s, waited_s = ok["last_token"] - ok["first_token"], ok["first_token"] - ok["sent"] - read_late_s
    at_once = ((chunks >= BURST_CHUNKS) | (tokens >= BURST_TOKENS)) & (streaming_s < BURST_ITL_S * tokens)
    held_s = (held - 1) * streaming_s / np.fmax(1, chunks - held)  # what those chunks take at the pace of the rest
    first_held = (held >= HELD_CHUNKS) & (np.minimum(held_s - read_late_s, waited_s) > HELD_S)
    return (at_once & (waited_s > np.fmax(HELD_S, SLOWEST_HIDDEN_ITL_S * tokens))) | first_held


def _moves(values: Floats, suspect: Mask) -> bool:
    """Whether the P90 of all replies is far from that of the others."""
    known = ~np.isnan(values)
    return bool((known & ~suspect).any()) and moves_rank(values[known & ~suspect], np.percentile(values[known], 90))
