"""B against A over pairs of short rounds, with intervals that hold however often one looks at them.

Both rounds of a pair play the same seed, so most of the workload's own variety cancels. The pair is the unit of
evidence, so luck and drift are in the interval. docs/deciding.md gives the method in words.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from loadgen.results.figures import stats
from loadgen.results.figures.latency import METRICS, latencies
from loadgen.results.folder.table import Floats, Table
from loadgen.results.verdict.doubt import STAMP_S, latencies_so_far

FigureVerdict = Literal["better", "same", "worse", "undecided"]
Verdict = Literal["better", "same", "worse", "tradeoff", "inconclusive"]
FIGURES = (*(f"{metric}.p90" for metric in METRICS), "throughput", "errors")

ALPHA = 0.05
LAST_SHARE = 0.6
LEAST_PAIRS = 4  # Each side has then gone first twice.
BAND = 0.05
"""A percentile is taken as the mean of the ranks this near to it, which moves smoothly when a round is left out."""
PRIOR_PAIRS = 0.1
"""Tunes the confidence sequence to be tightest for a change of about three times one pair's noise."""
START_SPREAD, START_FREEDOM = 0.02, 2
"""Until enough starts show it, two starts of one server are taken to differ by this much, on this much evidence."""
WIDEST = math.log(5)  # An interval of more than five times either way says nothing yet.
ERROR_MARGIN = 0.1  # of the margin: at 5%, a share of errors may change by half a point


class RoundSample(NamedTuple):
    """What one round adds to a comparison."""

    latencies: dict[str, Floats]
    turns: dict[str, NDArray[np.int64]]  # for each latency, which turn of which session it was
    output_tokens: float  # those that came within the measured time
    seconds: float
    requests: int
    errors: int

    @classmethod
    def of(cls, measured: Table, seconds: float) -> "RoundSample":
        """A request that was cut off counts with its time so far, if it had already outlasted the median."""
        ok = measured.where(measured.has("outcome", "ok"))
        cut_off = measured.where(measured.has("outcome", "cancelled") | measured.has("outcome", "unsent"))
        finished, so_far, values = latencies(ok), latencies_so_far(cut_off), {}
        all_turns, turns = np.append(_turns(ok), _turns(cut_off)), {}
        for metric in METRICS:
            known = finished[metric] > 0
            outlasted = so_far[metric] > (np.median(finished[metric][known]) if known.any() else 0)
            counts = np.append(known, outlasted)
            values[metric], turns[metric] = np.append(finished[metric], so_far[metric])[counts], all_turns[counts]
        errors = measured.has("outcome", "failed") | measured.has("outcome", "overflowed")
        # The last replies end after the round, when the load is thinning, so only a part of each counts.
        served = measured.where(~errors)
        first, last = served["first_token"], served["last_token"]
        within = np.where(last <= seconds, 1, ((seconds - first) / np.fmax(last - first, 1e-9)).clip(0, 1))
        tokens = np.nansum(
            within * np.where(np.isnan(served["output_tokens"]), served["chunks"], served["output_tokens"])
        )
        return cls(values, turns, float(tokens), seconds, len(measured), int(errors.sum()))

    def shared_with(self, other: "RoundSample") -> "RoundSample":
        """With the latencies of only those turns that both rounds played.

        The faster side gets further into its sessions, and which turns it finds there would be most of the noise.
        """
        shared = {metric: np.isin(self.turns[metric], other.turns[metric]) for metric in METRICS}
        return self._replace(
            latencies={metric: values[shared[metric]] for metric, values in self.latencies.items()},
            turns={metric: turns[shared[metric]] for metric, turns in self.turns.items()},
        )


def _turns(table: Table) -> NDArray[np.int64]:
    return np.array(
        list(map(hash, zip(table.texts("session"), table.texts("stream"), table["turn"], strict=True))), np.int64
    )


class Pair(NamedTuple):
    """Two rounds on one seed."""

    a: RoundSample
    b: RoundSample
    block: int  # Pairs that were played on the same two starts of the servers have the same number.


class FigureChange(TypedDict):
    """One figure of B against the same of A, over all the pairs so far."""

    name: str  # such as ttft.p90; or throughput, in output tokens a second; or errors, as a share of requests
    a: float | None
    b: float | None
    change: float | None  # B over A, less one; for errors, B less A
    interval: list[float] | None  # the ends of the change's interval; None with too few pairs
    may_be_worse: bool  # by more than the margin, as far as a one-sided test at 95% can tell
    verdict: FigureVerdict
    pairs_needed: int | None  # to decide it, if it goes on as it has


def figure_of(name: str, rounds: Sequence[RoundSample], kept: Floats | None = None) -> Floats:
    """The figure of these rounds together, once for each row of `kept`, which has a 1 for each round that counts.

    It is NaN where they do not show it.
    """
    kept = np.ones((1, len(rounds))) if kept is None else kept
    with np.errstate(all="ignore"):
        if name == "throughput":
            return kept @ [each.output_tokens for each in rounds] / (kept @ [each.seconds for each in rounds])
        if name == "errors":
            return kept @ [each.errors for each in rounds] / (kept @ [each.requests for each in rounds])
        metric, _, statistic = name.partition(".")
        parts = [each.latencies[metric] for each in rounds]
        if statistic == "mean":
            return kept @ [float(part.sum()) for part in parts] / (kept @ [len(part) for part in parts])
        values, owners = np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        order, rank = values.argsort(), int(statistic[1:]) / 100
        logs, owners = np.log(values[order]), owners[order]
        return np.array([_band_mean(logs, row[owners], rank, min(BAND, (1 - rank) / 2)) for row in kept])


def _band_mean(rising_logs: Floats, weights: Floats, rank: float, band: float) -> float:
    if not (total := weights.sum()):
        return math.nan
    reached = (weights.cumsum() / total).clip(rank - band, rank + band)
    return math.exp(np.diff(reached, prepend=rank - band) @ rising_logs / (2 * band))


def change_of(name: str, pairs: Sequence[Pair], margin: float, alpha: float, last: bool = False) -> FigureChange:
    """`alpha` is the chance that the interval ever leaves out the true change. `last` is at the budget's end."""
    blocks = np.array([pair.block for pair in pairs])
    by_block = (blocks != np.unique(blocks)[:, None]).astype(float)
    kept = np.vstack([np.ones(len(pairs)), 1 - np.eye(len(pairs)), by_block])
    of_a, of_b = (figure_of(name, side, kept) for side in ([pair.a for pair in pairs], [pair.b for pair in pairs]))
    a, b = (None if np.isnan(each[0]) else float(each[0]) for each in (of_a, of_b))
    row = FigureChange(
        name=name, a=a, b=b, change=None, interval=None, may_be_worse=True, verdict="undecided", pairs_needed=None
    )
    with np.errstate(all="ignore"):
        changes = of_b - of_a if name == "errors" else np.log(of_b / of_a)
    if not np.isfinite(changes[0]):
        # Replies of one token have no ITL on either side, and that cannot differ.
        return (
            {**row, "verdict": "same", "may_be_worse": False}
            if a is None and b is None and name.startswith("itl")
            else row
        )
    shown = float if name == "errors" else math.expm1
    change, row["change"] = float(changes[0]), shown(changes[0])
    if len(pairs) < LEAST_PAIRS or len(by_block) < 2 or not np.isfinite(changes).all():
        return row
    noise = _Noise(len(pairs), _error(changes[1 : len(pairs) + 1]), len(by_block), _error(changes[len(pairs) + 1 :]))
    start_spread = 0 if name == "errors" else START_SPREAD
    radius, limit = noise.radius(alpha, start_spread, last), _limit(name, margin, a or 0)
    if radius < max(WIDEST, abs(change)):
        row["interval"] = [shown(change - radius), shown(change + radius)]
    loss = -change if name == "throughput" else change
    row["may_be_worse"] = loss + noise.one_sided(start_spread) > limit
    # A change must clear both, since two starts of one server can truly differ by about the margin.
    if abs(change) > math.hypot(radius, limit):
        row["verdict"] = "worse" if loss > 0 else "better"
    elif abs(change) + radius <= limit:
        row["verdict"] = "same"
    else:
        wanted = max(limit / 2, math.sqrt(change**2 - limit**2) if abs(change) > limit else limit - abs(change))
        more = (math.ceil(len(pairs) * 1.2**step) for step in range(1, 50))
        row["pairs_needed"] = next((n for n in more if noise.at(n).radius(alpha, start_spread) <= wanted), None)
    return row


def _limit(name: str, margin: float, base: float) -> float:
    """The margin as a logarithm. It is never finer than the client's own timing."""
    if name == "errors":
        return ERROR_MARGIN * margin
    return math.log1p(max(margin, STAMP_S / base if name.startswith(("ttft", "e2el")) else 0))


def _error(leaving_one_out: Floats) -> float:
    """The jackknife's standard error."""
    return float(leaving_one_out.std() * math.sqrt(len(leaving_one_out) - 1))


class _Noise(NamedTuple):
    pairs: int
    by_pair: float  # the change's standard error, were the pairs independent
    blocks: int
    by_block: float

    def at(self, pairs: int) -> "_Noise":
        scale = math.sqrt(self.pairs / pairs)
        return _Noise(pairs, self.by_pair * scale, round(self.blocks / scale**2), self.by_block * scale)

    def radius(self, alpha: float, start_spread: float, last: bool = False) -> float:
        """`alpha` is shared between all the looks on the way and the last one, whose time no result has chosen."""
        from scipy.special import stdtrit  # It is slow to import.

        t = (
            -float(stdtrit(self.pairs - 1, LAST_SHARE * alpha / 2))
            if last
            else sequential_t(self.pairs, (1 - LAST_SHARE) * alpha)
        )
        return math.hypot(t * self.by_pair, self._of_starts(start_spread))

    def one_sided(self, start_spread: float) -> float:
        """A pass needs every figure cleared, so here the chance of a mistake is not shared among them."""
        two_sided = math.hypot(stats.student_t(self.pairs - 1) * self.by_pair, self._of_starts(start_spread))
        return two_sided * stats.NORMAL.inv_cdf(1 - ALPHA) / stats.Z

    def _of_starts(self, start_spread: float) -> float:
        """Pairs that share their starts share those starts' luck, and a few starts say little of how large that is."""
        if self.blocks == self.pairs:
            return 0.0
        assumed, seen = 2 * start_spread**2 / self.blocks, max(0, self.by_block**2 - self.by_pair**2)
        freedom = START_FREEDOM + self.blocks - 1
        return stats.student_t(freedom) * math.sqrt((START_FREEDOM * assumed + (self.blocks - 1) * seen) / freedom)


def sequential_t(count: int, alpha: float) -> float:
    """The t statistic that a true mean passes at any count with a chance of at most `alpha`.

    It is where the likelihood ratio, mixed over a normal prior on the effect, reaches 1 / alpha (Lai, 1976).
    """
    shrink = PRIOR_PAIRS / (count + PRIOR_PAIRS)
    ratio = (alpha**2 * shrink) ** (-1 / count)
    return math.sqrt((count - 1) * (ratio - 1) / (1 - ratio * shrink)) if ratio * shrink < 1 else math.inf


def changes(pairs: Sequence[Pair], margin: float, last: bool = False) -> list[FigureChange]:
    """The chance of a false verdict is shared among the figures. Errors are mostly absent, and take no share."""
    return [change_of(name, pairs, margin, ALPHA / (len(FIGURES) - 1), last) for name in FIGURES]


def verdict_of(rows: list[FigureChange], margin: float, final: bool) -> Verdict:
    """Unless `final`, a figure that looks better is waited for, since it would make `worse` a trade-off."""
    verdicts = {row["name"]: row["verdict"] for row in rows}
    if verdicts["errors"] == "worse":  # Requests that fail flatter the latency of the others.
        return "worse"
    undecided = [row for row in rows if row["verdict"] == "undecided"]
    if "worse" in verdicts.values():
        if "better" in verdicts.values():
            return "tradeoff"
        return "worse" if final or not any(loss_of(row) < -margin for row in undecided) else "inconclusive"
    if "better" in verdicts.values():
        return "inconclusive" if any(row["may_be_worse"] for row in undecided) else "better"
    return "inconclusive" if undecided else "same"


def loss_of(row: FigureChange) -> float:
    """Its change, with the sign that makes a worse figure positive."""
    return (row["change"] or 0) * (-1 if row["name"] == "throughput" else 1)
