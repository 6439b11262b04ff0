"""A request as an engine sees it, and the engine's account of those that it has served."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from loadgen.base.clock import gap_bucket
from loadgen.simulation.model.cache import Prompt


@dataclass(slots=True, eq=False)
class EngineRequest:
    """One request in an engine, and how far it has come."""

    prompt: Prompt
    max_tokens: int
    on_tokens: Callable[[int], None] | None = None  # told how many tokens each step gave it
    on_end: Callable[[], None] | None = None
    keeps_kv: bool = False  # on a prefill worker: its blocks stay pinned after its end, until it is removed
    on_transferred: Callable[[], None] | None = None  # on a decode worker: it is given the KV that it lacks
    # Of its prompt's tokens, when it was first admitted.
    cached: int = 0
    from_host: int = 0  # these are among the cached ones
    transferred: int = 0
    to_prefill: int = 0
    generated: int = 0
    drafts: int = 0
    accepted: int = 0
    steps: int = 0  # that gave it tokens
    # On the clock of the engine's owner.
    sent_ns: int = 0
    ready_ns: int = 0  # It has passed the frontend.
    queued_ns: int | None = None  # The scheduler takes new requests only between steps.
    loaded_ns: int = 0  # Its KV has come, after a wait of `load_ns`.
    load_ns: int = 0
    scheduled_ns: int | None = None
    first_token_ns: int = 0
    last_token_ns: int = 0
    longest_gap_ns: int = 0
    longest_gap_end_ns: int = 0

    @property
    def not_computed(self) -> int:
        """vLLM reports all of these as cached."""
        return self.cached + self.transferred

    @property
    def finished(self) -> bool:
        return self.generated == self.max_tokens

    def stages_ns(self) -> tuple[int, int, int]:
        """Once it has a token: its time before the scheduler had it, in the queue, and in prefill."""
        assert self.queued_ns is not None and self.scheduled_ns is not None
        return (
            self.queued_ns - self.sent_ns,
            self.scheduled_ns - self.queued_ns,
            self.first_token_ns - self.scheduled_ns,
        )


@dataclass(slots=True)
class WorkDone:
    """What an engine has done since it started. A name that says no other unit counts tokens."""

    # Counted at each try to admit a request, so again at each step that it waits for KV room.
    looked_up: int = 0
    found: int = 0
    # Counted when a transfer begins.
    transfers: int = 0
    transfer_ns: int = 0
    # Counted at a request's first token.
    replies: int = 0
    prompt: int = 0
    cached: int = 0
    from_host: int = 0
    transferred: int = 0
    frontend_ns: int = 0
    queue_ns: int = 0  # with the wait for KV from the host or from a prefill worker, as vLLM counts it
    prefill_ns: int = 0
    # Counted at each step.
    generated: int = 0
    decoded: int = 0  # after a request's first token, and before the cut to its max_tokens
    decode_steps: int = 0
    drafts: int = 0
    accepted: int = 0
    preemptions: int = 0
    gaps: Counter[int] = field(default_factory=Counter)  # between chunks, in the buckets of `clock.bucket_gap_s`
    gaps_ns: int = 0
    # Counted when a request finishes.
    requests: int = 0
    ended_prompt: int = 0
    ended_cached: int = 0
    ended_generated: int = 0
    ended_drafts: int = 0
    ended_accepted: int = 0

    def count_first_token(self, request: EngineRequest) -> None:
        frontend_ns, queue_ns, prefill_ns = request.stages_ns()
        self.replies += 1
        self.prompt += request.prompt.tokens
        self.cached += request.cached
        self.from_host += request.from_host
        self.transferred += request.transferred
        self.frontend_ns += frontend_ns
        self.queue_ns += queue_ns
        self.prefill_ns += prefill_ns

    def count_gaps(self, gap_ns: int, count: int) -> None:
        self.gaps[gap_bucket(gap_ns)] += count
        self.gaps_ns += gap_ns * count

    def count_end(self, request: EngineRequest) -> None:
        self.requests += 1
        self.ended_prompt += request.prompt.tokens
        self.ended_cached += request.cached
        self.ended_generated += request.generated
        self.ended_drafts += request.drafts
        self.ended_accepted += request.accepted
