"""Where the fit starts: speeds that are read off the measured times, with no model played."""

import numpy as np

from loadgen.results.folder.table import Floats
from loadgen.simulation.prediction.evidence import Stretch

LEAST_DECODED = 8  # tokens: a shorter reply says little about a step
LEAST_REPLIES = 20
Speeds = dict[str, float]


def plausible(stretches: list[Stretch]) -> Speeds:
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
    }


def regressed(stretches: list[Stretch], guess: Speeds) -> Speeds:
    """The guess, with decode's costs from a regression of each reply's steps on the work that shared them."""
    from scipy.optimize import nnls  # slow to import

    if len(rows := np.concatenate([_steps(each) for each in stretches])) < LEAST_REPLIES:
        return guess
    work = rows[:, 1:] / rows[:, :1]  # so errors are relative
    scale = np.fmax(work.max(axis=0), 1e-9)
    step_s, sequence_s, kv_token_s, _, _ = nnls(work / scale, np.ones(len(rows)))[0] / scale
    return guess | {
        "step_time": max(step_s, guess["step_time"] / 4),
        "sequence_time": max(sequence_s, guess["sequence_time"]),
        "kv_read_rate": 1 / max(kv_token_s, 0.25 / guess["kv_read_rate"]),
    }


def _steps(stretch: Stretch) -> Floats:
    """For each reply's mean step: its seconds, one, the batch, the batch's context, and prefill's tokens and pairs."""
    settings, known = stretch.settings, stretch.decode_s > 0
    first_s, decode_s = (stretch.sent_s + stretch.ttft_s)[known], stretch.decode_s[known]
    prompt, cached, output = stretch.prompt_tokens[known], stretch.cached_tokens[known], stretch.output_tokens[known]
    last_s, uncached = first_s + decode_s, prompt - cached
    rows = []
    for row in np.flatnonzero(output >= LEAST_DECODED):
        steps = (output[row] - 1) / (settings.acceptance or (1.0,))[0]
        shared_s = np.minimum(last_s, last_s[row]) - np.maximum(first_s, first_s[row])
        beside = shared_s.clip(0) / decode_s[row] / settings.workers
        beside[row] = 1
        prefilled = uncached * ((first_s > first_s[row]) & (first_s <= last_s[row])) / settings.workers / steps
        pairs = prefilled @ (cached + uncached / 2)
        rows.append((decode_s[row] / steps, 1, beside.sum(), beside @ (prompt + output / 2), prefilled.sum(), pairs))
    return np.array(rows).reshape(-1, 6)
