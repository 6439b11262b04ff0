"""What a step of an engine costs. These are the figures to fit to a measured run."""

import math
from typing import NamedTuple


class StepWork(NamedTuple):
    """What one step does."""

    requests: int
    kv_tokens: int = 0  # the context of the requests that decode
    prefill_tokens: int = 0
    attended_pairs: float = 0  # each prefilled token, times the tokens before it


class StepCost(NamedTuple):
    """A step takes a fixed time, and some for each kind of its work. A rate is for one second."""

    empty_step_s: float
    prefill_rate: float
    per_request_s: float = 0.0
    slowdown: float = 1.0  # multiplies every time
    kv_read_rate: float = math.inf
    attention_rate: float = math.inf
    schedule_s: float = 0.0  # the CPU prepares the next step meanwhile, so no step is shorter
    launch_s: float = 0.0  # the same for a step that prefills, whose kernels are launched one by one

    def step_s(self, work: StepWork) -> float:
        decode_s = self.per_request_s * work.requests + work.kv_tokens / self.kv_read_rate
        prefill_s = work.prefill_tokens / self.prefill_rate + work.attended_pairs / self.attention_rate
        gpu_s = self.empty_step_s + decode_s + prefill_s
        cpu_s = max(self.schedule_s, self.launch_s) if work.prefill_tokens else self.schedule_s
        return max(gpu_s, cpu_s) * self.slowdown
