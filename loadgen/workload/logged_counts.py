"""Our reading of a log, held against the token and cache counts that the log itself states."""

from collections import defaultdict
from typing import TypedDict

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.model import LoggedCounts, Message, Trace, Turn
from loadgen.workload.corpus import Corpus
from loadgen.workload.sessions.messages import prompt_sizes
from loadgen.workload.sessions.reuse import SeenBlocks
from loadgen.workload.sessions.text import BLOCK, Count

FAR_LENGTH, FAR_HIT = 0.15, 0.05
"""Lengths are far from the log's by this share, which passes what two tokenizers differ by; a hit by so many points."""
SAMPLED_REQUESTS = 1000


class TokenSums(TypedDict):
    """One kind of token, summed over the requests for which the log counts it."""

    requests: int
    logged: int
    played: int


class LogCheck(TypedDict):
    """The log's counts beside ours."""

    input_tokens: TokenSums
    output_tokens: TokenSums
    cached_tokens: TokenSums  # those played are the ideal hit
    logged_hit: float | None  # None if the log counts no cache
    played_hit: float | None
    hit_from_before: float | None  # the part of the logged hit that was cached before the log began
    estimated_inputs: int  # requests whose length the log does not give
    estimated_outputs: int


class HitTally:
    """Sums the ideal hit of the traces that it is given, and what their logs counted."""

    def __init__(self) -> None:
        self.hit_blocks = self.total_blocks = 0
        self._blocks_without_ids = 0
        self._inputs, self._outputs, self._cached = (TokenSums(requests=0, logged=0, played=0) for _ in range(3))
        self._logged_requests = self._cached_before = 0
        self._logged_prompts = self._played_prompts = 0  # of the requests that count a cache
        self._system_blocks: dict[str, SeenBlocks] = defaultdict(SeenBlocks)  # by source
        self._system_texts: set[int] = set()

    def add(self, trace: Trace) -> None:
        size = trace.block_size
        for stream in trace.streams:
            for turn, tokens in zip(stream.turns, prompt_sizes(stream, size), strict=True):
                opens = trace.shared_system and not turn.keep and turn.added and turn.added[0].role == "system"
                hit_blocks = max(turn.hit_blocks, self._seen_blocks(turn.added[0], trace) if opens else 0)
                self.hit_blocks += hit_blocks
                self.total_blocks += turn.total_blocks
                self._blocks_without_ids += max(0, tokens // size - turn.total_blocks)
                if turn.logged is not None:
                    system_tokens = turn.added[0].tokens(size) if opens else 0
                    self._add_logged(turn, turn.logged, tokens, min(tokens, hit_blocks * size), system_tokens)

    def _seen_blocks(self, system: Message, trace: Trace) -> int:
        """Of a system message, those that an earlier trace has sent."""
        if not system.text:
            return self._system_blocks[trace.source].add(np.frombuffer(system.blocks, np.int64))
        seen = hash(system.text) in self._system_texts
        self._system_texts.add(hash(system.text))
        return system.text_tokens // trace.block_size if seen else 0

    def _add_logged(self, turn: Turn, logged: LoggedCounts, tokens: int, hit_tokens: int, system_tokens: int) -> None:
        self._logged_requests += 1
        _add(self._inputs, logged.input_tokens, tokens)
        _add(self._outputs, logged.output_tokens, turn.max_tokens)
        if logged.input_tokens and logged.cached_tokens is not None:
            _add(self._cached, logged.cached_tokens, hit_tokens)
            self._logged_prompts += logged.input_tokens
            self._played_prompts += tokens
            self._cached_before += max(0, min(logged.cached_tokens, system_tokens) - hit_tokens)

    def ideal_hit(self) -> float | None:
        return self.hit_blocks / (self.total_blocks + self._blocks_without_ids) if self.total_blocks else None

    def check(self) -> LogCheck | None:
        """None if the traces have no counts but those that are played as they stand."""
        if not self._logged_requests:
            return None
        has_cache = self._cached["logged"] > 0
        return LogCheck(
            input_tokens=self._inputs,
            output_tokens=self._outputs,
            cached_tokens=self._cached,
            logged_hit=self._cached["logged"] / self._logged_prompts if has_cache else None,
            played_hit=self._cached["played"] / max(1, self._played_prompts) if has_cache else None,
            hit_from_before=self._cached_before / self._logged_prompts if has_cache else None,
            estimated_inputs=self._logged_requests - self._inputs["requests"],
            estimated_outputs=self._logged_requests - self._outputs["requests"],
        )


def _add(sums: TokenSums, logged: int | None, played: int) -> None:
    if logged is not None:
        sums["requests"] += 1
        sums["logged"] += logged
        sums["played"] += played


def far_from_log(check: LogCheck | None) -> list[str]:
    """A warning if the replay will not be what the log says. A block in each request is rounding, and draws none."""
    if check is None:
        return []
    found = []
    for what, sums in ("prompts", check["input_tokens"]), ("replies", check["output_tokens"]):
        if abs(sums["played"] - sums["logged"]) > max(FAR_LENGTH * sums["logged"], BLOCK * sums["requests"]):
            played, logged = (tokens / sums["requests"] for tokens in (sums["played"], sums["logged"]))
            found.append(f"its {what} have {played:,.0f} tokens on average, and the log's {logged:,.0f}")
    logged_hit, played_hit, sums = check["logged_hit"], check["played_hit"], check["cached_tokens"]
    if logged_hit is not None and played_hit is not None:
        rounding = BLOCK * sums["requests"] * logged_hit / sums["logged"]
        if abs(played_hit + (check["hit_from_before"] or 0) - logged_hit) > max(FAR_HIT, rounding):
            found.append(f"its ideal cache hit is {played_hit:.0%}, and the log's hit {logged_hit:.0%}")
    return [f"the replay is far from its log: {'; '.join(found)}"] if found else []


def check_sample(corpus: Corpus, count: Count) -> list[str]:
    """`far_from_log` for the traces that are played first, as many as take a moment."""
    if corpus.parts:
        return [f"{part.name}: {text}" for part in corpus.parts for text in check_sample(part, count)]
    tally, requests = HitTally(), 0
    for index in range(len(corpus) if corpus.has_logged_counts else 0):
        try:
            trace = corpus.load(index, count)
        except InputError:  # it is told when a lane reaches it
            break
        tally.add(trace)
        requests += sum(len(stream.turns) for stream in trace.streams)
        if requests >= SAMPLED_REQUESTS:
            break
    return far_from_log(tally.check())
