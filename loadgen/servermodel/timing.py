"""What a step of an engine costs. These are the figures to fit to a measured run."""

from typing import NamedTuple


class StepCost(NamedTuple):
    """A step's length: a fixed part, a part for each running request, and a part for each prompt token computed."""

    empty_step_s: float
    prefill_rate: float  # tokens a second
    per_request_s: float = 0.0
    slowdown: float = 1.0  # multiplies every time

    def decode_s(self, running: int) -> float:
        return (self.empty_step_s + self.per_request_s * running) * self.slowdown

    def prefill_s(self, tokens: int) -> float:
        return tokens / self.prefill_rate * self.slowdown

    def step_s(self, running: int, prefill_tokens: int) -> float:
        return self.decode_s(running) + self.prefill_s(prefill_tokens)
