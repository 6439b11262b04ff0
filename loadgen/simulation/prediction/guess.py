"""Where the fit starts: speeds that are read off the measured times, with no model played."""

import numpy as np

from loadgen.results.folder.table import Floats
from loadgen.simulation.prediction.evidence import Stretch
from loadgen.simulation.server.settings import Settings

LEAST_DECODED = 8  # tokens: a shorter reply says little about a step


def plausible(stretches: list[Stretch]) -> dict[str, float]:
    """Each stage is given a plausible share of the quickest requests' times."""

    def joined(name: str) -> Floats:
        return np.concatenate([getattr(each, name) for each in stretches])

    def low(values: Floats, otherwise: float) -> float:
        return float(np.percentile(values[values > 0], 20)) if (values > 0).any() else otherwise

    prompt, ttft_s = np.fmax(1, joined("prompt_tokens")), joined("ttft_s")
    uncached, usual_prompt = np.fmax(1, prompt - joined("cached_tokens")), float(np.median(prompt))
    length = (stretches[0].settings.acceptance or (1.0,))[0]
    step_s = low(length * joined("decode_s") / np.fmax(1, joined("output_tokens") - 1), low(ttft_s, 1) / 10)
    prefill_rate = 2 / low(ttft_s / uncached, 1e-4)
    return {
        "frontend_time": low(ttft_s, 1) / 20,
        "frontend_rate": 3 / low(ttft_s / prompt, 1e-5),
        "prefill_rate": prefill_rate,
        "attention_rate": prefill_rate * max(usual_prompt, 20_000),
        "step_time": 0.6 * step_s,
        "sequence_time": 0.005 * step_s,
        "kv_read_rate": usual_prompt / (0.02 * step_s),
        "schedule_time": 0.1 * step_s,
        "launch_time": 2 * step_s,
        "transfer_rate": Settings.transfer_rate,
    }
