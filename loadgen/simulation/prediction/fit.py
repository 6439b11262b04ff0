"""Fitting the server model's speeds to measured requests, by least squares over the logarithms of their times."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from loadgen.results.folder.table import Floats
from loadgen.simulation.prediction.evidence import Stretch
from loadgen.simulation.prediction.guess import LEAST_DECODED, plausible
from loadgen.simulation.prediction.replayed import POWERS, UNITS, Replayed, with_costs
from loadgen.simulation.prediction.schema import FittedParameter
from loadgen.simulation.server.settings import Settings

MANY_THREADS = 64  # the frontend takes one prompt at a time, or as many as come
THREADS_SHOW = 0.8  # one of those fits has under this share of the other's loss, unless prompts seldom met
USUAL_ERROR = 0.15  # of one request; a larger one weighs less than its square
WEIGHTS = np.array([[1.0], [2.5], [1.0], [1.0]])  # A decode time sums many steps, so it is surer than a TTFT.
LEAST_ERROR = 0.05  # no real server repeats itself more closely
GUESS_SPREAD = math.log(5)  # a cost that the requests do not show stays within about this of its first guess
TO_CPU_BOUND = {"schedule_time": 9.0, "step_time": 0.5, "sequence_time": 1.5, "kv_read_rate": 2.0}  # factors of costs
TO_ALL_PREFILL = {"frontend_time": 0.1, "frontend_rate": 0.05, "prefill_rate": 1.5, "launch_time": 0.5}
CLEARLY_BETTER = 0.95  # of the other fit's loss
NO_EVIDENCE_FACTOR = 2.0
PLAYS, LEAST_MOVE = 10, 0.02  # of one search
VARIANTS = 16
ALIKE_REQUESTS = 8  # Neighbours share a batch, so they are drawn again together.


class Speeds(NamedTuple):
    """One set of costs that the requests allow."""

    costs: Floats
    frontend_threads: int

    def applied_to(self, settings: Settings) -> Settings:
        return replace(with_costs(settings, self.costs), frontend_threads=self.frontend_threads)


@dataclass(frozen=True)
class Fit:
    """The best speeds, and others that are about as likely."""

    best: Speeds
    variants: list[Speeds]
    threads_known: bool
    disaggregated: bool

    def parameters(self) -> list[FittedParameter]:
        """Each is known to within its factor: one standard deviation."""
        moves = np.log([each.costs / self.best.costs for each in self.variants])
        # The requests bound a cost that is too small to see only from above, so the wider side counts.
        sides = [2 * (side**2).mean(axis=0) for side in (moves.clip(max=0), moves.clip(min=0))]
        values, factors = (self.best.costs**POWERS).tolist(), np.exp(np.sqrt(np.maximum(*sides))).tolist()
        return [
            FittedParameter(name=name, value=value, unit=unit, factor=factor, evidence=factor < NO_EVIDENCE_FACTOR)
            for (name, unit), value, factor in zip(UNITS.items(), values, factors, strict=True)
            if self.disaggregated or name != "transfer_rate"
        ]


class _Trial:
    """The stretches played at some costs. Here costs are logarithms, and `guess` is where the unseen ones stay."""

    def __init__(self, stretches: list[Stretch], guess: Floats, logs: Floats, threads: int) -> None:
        self.stretches, self.guess, self.speeds = stretches, guess, Speeds(np.exp(logs), threads)
        self.logs = logs
        self._played = [Replayed(each, self.speeds.applied_to(each.settings)) for each in stretches]
        errors = self.errors(logs)
        self._known = np.isfinite(errors)
        self.loss = float((_softened(errors[self._known]) ** 2).sum())

    def errors(self, logs: Floats) -> Floats:
        """For each request a column of the model's times over the measured ones; NaN where one is not known."""
        pairs = zip(self.stretches, self._played, strict=True)
        ratios = np.hstack([_ratios(stretch, played, np.exp(logs)) for stretch, played in pairs])
        errors: Floats = WEIGHTS * np.log(ratios)
        return errors

    def solve(self, guess: Floats, start: Floats, weights: Floats | float = 1.0, noise: Floats | float = 0.0) -> Floats:
        """The best costs, if the requests met the same steps as in this play."""
        from scipy.optimize import least_squares  # slow to import

        def residuals(logs: Floats) -> Floats:
            errors = (_softened(self.errors(logs) + noise) * weights)[self._known]
            return np.concatenate([errors, (logs - guess) * (USUAL_ERROR / GUESS_SPREAD)])

        moves: Floats = least_squares(lambda moves: residuals(start + moves), 0 * start, max_nfev=25, ftol=1e-4).x
        return start + moves

    def variant(self, rng: np.random.Generator) -> Speeds:
        """A bootstrap: the requests are weighted by chance, and the guess is drawn too."""
        shape = self._known.shape
        weights = np.array(rng.exponential(size=shape[1])).repeat(ALIKE_REQUESTS)[: shape[1]]
        noise = rng.normal(0, LEAST_ERROR, shape).repeat(ALIKE_REQUESTS, axis=1)[:, : shape[1]]
        guess = self.guess + rng.normal(0, GUESS_SPREAD, len(UNITS))
        return self.speeds._replace(costs=np.exp(self.solve(guess, self.logs, np.sqrt(weights), noise)))


def fit(stretches: list[Stretch]) -> Fit:
    """Steps are taken as bound by the GPU, unless it fits clearly better that the CPU bounds the quickest of them."""
    speeds = plausible(stretches)
    guess = np.log([speeds[name] for name in UNITS]) * POWERS
    # Even prompts that come together can be explained in several ways, so there are two starts.
    starts = guess, guess + _shift(TO_ALL_PREFILL)
    serial = min((_search(_Trial(stretches, each, each, 1)) for each in starts), key=lambda trial: trial.loss)
    parallel = _search(_Trial(stretches, serial.guess, serial.guess, MANY_THREADS))
    gpu_bound = parallel if parallel.loss < THREADS_SHOW * serial.loss else serial  # as in vLLM and SGLang by default
    threads_known = gpu_bound is parallel or serial.loss < THREADS_SHOW * parallel.loss
    start = gpu_bound.logs + _shift(TO_CPU_BOUND)
    cpu_bound = _search(_Trial(stretches, start, start, gpu_bound.speeds.frontend_threads))
    best = cpu_bound if cpu_bound.loss < CLEARLY_BETTER * gpu_bound.loss else gpu_bound
    rivals = [best] * 4
    if best is gpu_bound and CLEARLY_BETTER * cpu_bound.loss < gpu_bound.loss:
        rivals[1] = cpu_bound
    if not threads_known:
        rivals[3] = parallel
    rng = np.random.default_rng(0)
    variants = [rivals[number % len(rivals)].variant(rng) for number in range(VARIANTS)]
    return Fit(best.speeds, variants, threads_known, any(each.settings.prefill_workers for each in stretches))


def _shift(factors: dict[str, float]) -> Floats:
    return np.log([factors.get(name, 1.0) for name in UNITS])


def _search(trial: _Trial) -> _Trial:
    """Slower steps also make larger batches and longer queues, so a solution can overshoot. The stride then halves."""
    stride, least_loss, target = 1.0, trial.loss, trial.solve(trial.guess, trial.logs)
    for _ in range(PLAYS):
        logs = trial.logs + stride * (target - trial.logs)
        if abs(logs - trial.logs).max() < LEAST_MOVE:
            break
        moved = _Trial(trial.stretches, trial.guess, logs, trial.speeds.frontend_threads)
        if moved.loss > least_loss:
            stride /= 2
        if CLEARLY_BETTER * moved.loss < least_loss:  # A loss is noisy, so one that is a little higher passes.
            trial, least_loss, target = moved, min(least_loss, moved.loss), moved.solve(moved.guess, logs)
    return trial


def _softened(errors: Floats) -> Floats:
    """The square of a large one grows only as the error does."""
    softened: Floats = errors * np.sqrt(2 / (1 + np.sqrt(1 + (errors / USUAL_ERROR) ** 2)))
    return softened


def _ratios(stretch: Stretch, played: Replayed, costs: Floats) -> Floats:
    times = played.times(costs)
    ratios = np.full((4, len(stretch.sent_s)), np.nan)
    np.divide(times.ttft_s, stretch.ttft_s, out=ratios[0], where=stretch.ttft_s > 0)
    decoded = (stretch.decode_s > 0) & (stretch.output_tokens >= LEAST_DECODED)
    np.divide(times.decode_s, stretch.decode_s, out=ratios[1], where=decoded)
    # The engines give only means of these parts. Each is of all the requests, and so weighs as they do.
    if stretch.frontend_s:
        ratios[2] = times.frontend_s.mean() / stretch.frontend_s
    if stretch.transfer_s:
        ratios[3] = times.transfer_s.mean() / stretch.transfer_s
    return ratios


def own_errors(stretch: Stretch, speeds: Speeds) -> dict[str, float | None]:
    """For each latency, the model's P90 over the measured one, less one."""
    played = Replayed(stretch, speeds.applied_to(stretch.settings)).times(speeds.costs)
    tokens = np.where(stretch.output_tokens > 1, stretch.output_tokens - 1, np.nan)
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
