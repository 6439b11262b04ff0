"""Prompts of a fixed length: sessions of one turn, with an optional shared prefix."""

from collections.abc import Callable

import numpy as np

from loadgen.base.model import Message, Stream, Trace, Turn
from loadgen.workload.corpus import Corpus
from loadgen.workload.sessions.messages import filler_id

VARIANTS = 64  # texts; the marker keeps sessions apart in the cache
BLOCK = 64


def fixed_corpus(isl: int, osl: int, shared_prefix: int, overhead: int = 0) -> Corpus:
    """`overhead` is the marker's and the template's tokens, which are part of `isl`."""
    own = max(1, isl - shared_prefix - overhead)
    shared, total = shared_prefix // BLOCK, shared_prefix // BLOCK + own // BLOCK

    def read(position: int, _: Callable[[str], int]) -> Trace:
        name = f"fixed_{position}"
        ids = np.arange(own // BLOCK, dtype=np.int64)
        system = Message("system", filler=shared_prefix, filler_id=filler_id("shared prefix"))
        user = Message("user", ids.tobytes(), own % BLOCK, filler_id(name))
        messages = (system, user) if shared_prefix else (user,)
        turn = Turn((0,), 0.0, None, osl, 0, messages, shared, total, framed_blocks=shared)
        return Trace(name, BLOCK, (Stream(name, (turn,)),))

    name = f"synthetic prompts of {isl} tokens ({shared_prefix} shared), {osl} out"
    return Corpus(name, "fixed", range(VARIANTS), read, lambda _: isl + osl)
