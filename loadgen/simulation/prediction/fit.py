"""Fitting the server model's speed: recorded requests are played against it, with their true times and hits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loadgen.base.clock import NS_PER_S, Timeline, to_ns
from loadgen.results.folder.table import Floats
from loadgen.simulation.model.cache import Prompt
from loadgen.simulation.model.engine import EngineRequest
from loadgen.simulation.prediction.evidence import Stretch
from loadgen.simulation.prediction.guess import LEAST_DECODED, plausible, regressed
from loadgen.simulation.prediction.schema import FittedParameter
from loadgen.simulation.server.settings import Settings

UNITS = {
    "frontend_time": "s",
    "frontend_rate": "tokens/s",
    "prefill_rate": "tokens/s",
    "attention_rate": "pairs/s",
    "step_time": "s",
    "sequence_time": "s",
    "kv_read_rate": "tokens/s",
    "schedule_time": "s",
    "launch_time": "s",
}
"""The fields of `Settings` that are fitted. The fit works on their logarithms."""
MANY_THREADS = 64  # the frontend takes one prompt at a time, or as many as come
THREADS_SHOW = 0.8  # one of those fits has under this share of the other's loss, unless prompts seldom met
USUAL_ERROR = 0.15  # of one request; a larger one weighs less than its square
LEAST_ERROR = 0.05  # no real server repeats itself more closely
FIRST_GUESS_FACTOR = 10.0  # a parameter that the requests do not show stays within about this of its first guess
GUESS_WEIGHT = USUAL_ERROR / math.log(FIRST_GUESS_FACTOR)
ALIKE_REQUESTS = 4  # neighbours share a batch, so about this many are worth one independent request
TO_CPU_BOUND = {"schedule_time": 9.0, "step_time": 0.5, "sequence_time": 1.5, "kv_read_rate": 0.5}  # factors
CLEARLY_BETTER = 0.95  # of the other fit's loss
NO_EVIDENCE_FACTOR, VISIBLE_CHANGE = 2.0, 0.01
NUDGE, MOST_ROUNDS = 0.08, 20
CLEAR_CHANGE, WIDEST_NUDGE = 0.2, 8.0  # of the mean time; of a cost


class Played(NamedTuple):
    """The model's times for each request of a stretch."""

    ttft_s: Floats
    decode_s: Floats
    frontend_s: Floats


@dataclass(frozen=True)
class Fit:
    """The parameters' logarithms, with their covariance."""

    logs: Floats
    frontend_threads: int
    loss: float
    covariance: Floats = field(default_factory=lambda: np.zeros((len(UNITS), len(UNITS))))
    threads_known: bool = True

    def applied_to(self, settings: Settings) -> Settings:
        speeds: dict[str, Any] = dict(zip(UNITS, np.exp(self.logs).tolist(), strict=True))
        return replace(settings, frontend_threads=self.frontend_threads, **speeds)

    def parameters(self) -> list[FittedParameter]:
        """Each is known to within its factor: one standard deviation."""
        values, factors = np.exp(self.logs).tolist(), np.exp(np.sqrt(self.covariance.diagonal())).tolist()
        return [
            FittedParameter(name=name, value=value, unit=unit, factor=factor, evidence=factor < NO_EVIDENCE_FACTOR)
            for (name, unit), value, factor in zip(UNITS.items(), values, factors, strict=True)
        ]

    def variants(self, pairs: int) -> list["Fit"]:
        """Other fits that the requests allow, in opposite pairs."""
        shifts = np.random.default_rng(0).multivariate_normal(np.zeros(len(UNITS)), self.covariance, pairs).clip(-1, 1)
        *others, last = (replace(self, logs=self.logs + sign * shift) for shift in shifts for sign in (1, -1))
        return [*others, last if self.threads_known else replace(last, frontend_threads=MANY_THREADS)]


def play(stretch: Stretch, settings: Settings) -> Played:
    now_ns = 0
    timeline = Timeline(lambda: now_ns)
    workers, router = settings.make_workers(timeline), settings.make_router()
    first_s, last_s, frontend_s = np.full((3, len(stretch.sent_s)), np.nan)

    def send(row: int, _: int) -> None:
        def take(tokens: int) -> None:
            if request.generated == tokens:
                first_s[row] = now_ns / NS_PER_S
            if request.finished:
                last_s[row] = now_ns / NS_PER_S

        prompt = Prompt([], [], int(stretch.prompt_tokens[row]), int(stretch.cached_tokens[row]))
        request = EngineRequest(prompt, int(stretch.output_tokens[row]), take)
        frontend_s[row] = workers[router.choose(stretch.streams[row])].submit(request)

    for row, sent_s in enumerate(stretch.sent_s.tolist()):
        timeline.at(to_ns(sent_s), partial(send, row))
    while (due_ns := timeline.next_due_ns()) is not None:
        now_ns = due_ns
        timeline.fire()
    return Played(first_s - stretch.sent_s, last_s - first_s, frontend_s)


def fit(stretches: list[Stretch]) -> Fit:
    """Times move in whole steps, so a search can stop short, and there are three starts.

    Steps are taken as bound by the GPU, unless it fits clearly better that the CPU bounds the quickest of them.
    """
    speeds = plausible(stretches)
    guess, regression = _logs(speeds), _logs(regressed(stretches, speeds))
    serial, parallel = (_solve(stretches, guess, guess, threads) for threads in (1, MANY_THREADS))
    first = parallel if parallel.loss < THREADS_SHOW * serial.loss else serial  # as in vLLM and SGLang by default
    threads_known = first is parallel or serial.loss < THREADS_SHOW * parallel.loss
    first = _best(first, _solve(stretches, guess, regression, first.frontend_threads))
    shift = _logs(dict.fromkeys(UNITS, 1.0) | TO_CPU_BOUND)
    shifted = _solve(stretches, guess + shift, first.logs + shift, first.frontend_threads)
    gpu_bound, cpu_bound = _refined(stretches, guess, first), _refined(stretches, guess + shift, shifted)
    best = cpu_bound if cpu_bound.loss < CLEARLY_BETTER * gpu_bound.loss else gpu_bound
    covariance = best.covariance + _covariance(stretches, best)
    if CLEARLY_BETTER * cpu_bound.loss < gpu_bound.loss and best is gpu_bound:
        covariance += _spread(gpu_bound, cpu_bound)
    return replace(best, covariance=covariance, threads_known=threads_known)


def _logs(speeds: dict[str, float]) -> Floats:
    return np.log([speeds[name] for name in UNITS])


def _best(*fits: Fit) -> Fit:
    return min(fits, key=lambda each: each.loss)


def _refined(stretches: list[Stretch], guess: Floats, first: Fit) -> Fit:
    """The better of this fit and a second search from it."""
    second = _solve(stretches, guess, first.logs, first.frontend_threads, in_seconds=True)
    return replace(_best(first, second), covariance=_spread(first, second))


def _spread(one: Fit, other: Fit) -> Floats:
    """The covariance of two fits that are both plausible."""
    half_gap = (one.logs - other.logs) / 2
    return np.outer(half_gap, half_gap)


def _all_errors(stretches: list[Stretch], threads: int, logs: Floats) -> Floats:
    trial = Fit(logs, threads, math.inf)
    return np.concatenate([_errors(each, play(each, trial.applied_to(each.settings))) for each in stretches])


def _solve(stretches: list[Stretch], guess: Floats, start: Floats, threads: int, in_seconds: bool = False) -> Fit:
    """A search over logarithms gets near from afar, but stops short in a valley where two costs trade off.

    Costs add up, so over their seconds such a valley is straight, and a second search follows it.
    """
    from scipy.optimize import least_squares  # slow to import

    signs = np.array([1 if unit == "s" else -1 for unit in UNITS.values()])

    def logs_at(place: Floats) -> Floats:
        return start + (signs * np.log(place) if in_seconds else place - 1)

    def errors(place: Floats) -> Floats:
        return _all_errors(stretches, threads, logs_at(place))

    def residuals(place: Floats) -> Floats:
        return np.concatenate([errors(place), (logs_at(place) - guess) * GUESS_WEIGHT])

    def slopes(place: Floats) -> Floats:
        """Over a wide nudge, since times move in whole steps."""
        here = errors(place)
        of_errors = np.column_stack([errors(place + nudge) - here for nudge in np.diag(nudges)]) / nudges
        return np.vstack([of_errors, np.diag(signs / place if in_seconds else origin) * GUESS_WEIGHT])

    origin = np.ones(len(start))
    nudges = _clear_nudges(errors, origin) if in_seconds else NUDGE * origin

    reach = 3 * math.log(FIRST_GUESS_FACTOR)
    bounds = (0.01, 100) if in_seconds else (1 - reach, 1 + reach)
    limits = {"bounds": bounds, "max_nfev": MOST_ROUNDS, "ftol": 3e-3, "xtol": 1e-3}
    found = least_squares(residuals, origin, slopes, loss="soft_l1", f_scale=USUAL_ERROR, **limits)
    return Fit(logs_at(found.x), threads, found.cost)


def _clear_nudges(errors: Callable[[Floats], Floats], origin: Floats) -> Floats:
    """A small cost needs a wide nudge, or its slope is all noise and the search leaves it where it was."""
    here = errors(origin)
    shares = np.array([(errors(origin + unit) - here).mean() for unit in np.eye(len(origin))])
    nudges: Floats = CLEAR_CHANGE / np.fmax(shares, CLEAR_CHANGE / WIDEST_NUDGE)
    return nudges


def _covariance(stretches: list[Stretch], found: Fit) -> Floats:
    """A nudge also shifts which step a request meets. That noise would pass for evidence, so two different nudges are
    taken, and only what they agree on counts. Nor does a cost count that hardly moves the mean when it is doubled.
    """
    residuals, logs = partial(_all_errors, stretches, found.frontend_threads), found.logs
    errors, units = residuals(logs), np.eye(len(logs))
    one, other = (
        np.array([residuals(logs + size * unit) - residuals(logs - size * unit) for unit in units]) / (2 * size)
        for size in (NUDGE, 2 * NUDGE)
    )
    doubled = np.array([(residuals(logs + unit) - residuals(logs - unit)).mean() / 2 for unit in math.log(2) * units])
    one[abs(doubled) < VISIBLE_CHANGE] = other[abs(doubled) < VISIBLE_CHANGE] = 0
    weights = 1 / np.sqrt(1 + (errors / USUAL_ERROR) ** 2)
    agreed = (one * weights) @ other.T
    sizes, directions = np.linalg.eigh((agreed + agreed.T) / 2)
    variance = ALIKE_REQUESTS * max(float(np.mean(weights * errors**2)), LEAST_ERROR**2)
    precision = sizes.clip(0) / variance + 1 / math.log(FIRST_GUESS_FACTOR) ** 2
    covariance: Floats = (directions / precision) @ directions.T
    return covariance


def _errors(stretch: Stretch, played: Played) -> Floats:
    """The logarithms of the model's times over the measured ones."""
    timed = stretch.ttft_s > 0
    decoded = (stretch.decode_s > 0) & (stretch.output_tokens >= LEAST_DECODED)
    ratios = [played.ttft_s[timed] / stretch.ttft_s[timed], played.decode_s[decoded] / stretch.decode_s[decoded]]
    if stretch.frontend_s:  # a mean of all these requests, so it weighs as they do
        ratios.append(np.full(timed.sum(), played.frontend_s.mean() / stretch.frontend_s))
    return np.log(np.concatenate(ratios))


def own_errors(stretch: Stretch, settings: Settings) -> dict[str, float | None]:
    """For each latency, the model's P90 over the measured one, less one."""
    played, tokens = play(stretch, settings), np.where(stretch.output_tokens > 1, stretch.output_tokens - 1, np.nan)
    pairs = {
        "ttft": (played.ttft_s, stretch.ttft_s),
        "itl": (played.decode_s / tokens, stretch.decode_s / tokens),
        "e2el": (played.ttft_s + played.decode_s, stretch.ttft_s + stretch.decode_s),
    }
    errors: dict[str, float | None] = dict.fromkeys(pairs)
    for name, (model, measured) in pairs.items():
        if (known := measured > 0).any():
            errors[name] = float(np.percentile(model[known], 90) / np.percentile(measured[known], 90) - 1)
    return errors
