"""What the rounds so far say of every candidate, tried or not.

A round's score is taken as a sum of effects: of each knob's value, of the candidate itself, of its seed, of each value
on that seed, of its server's start, and noise. The spread of each kind is fitted to the rounds. So a value that was bad
in one candidate counts against the others that have it, as far as the knobs have been seen to act apart. General
optimisers have no place for the seed and the start, which are most of the noise here.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from loadgen.results.folder.table import Floats

USUAL_SPREADS = {"knobs": 0.1, "own": 0.05, "seed": 0.1, "knobs by seed": 0.03, "start": 0.03, "noise": 0.05}
"""Of a score's logarithm. Each stands in for a few rounds of evidence, until the rounds show it."""
USUAL_WEIGHT, FIT_STEPS = 2, 12


class Score(NamedTuple):
    """One round of the race. Lower is better."""

    candidate: int
    seed: int
    start: int
    value: float


class Belief(NamedTuple):
    """A normal distribution over the candidates' true scores. Only their differences mean anything."""

    means: Floats
    covariance: Floats

    def difference(self, weights: Floats) -> NormalDist:
        """Of a sum of the scores whose weights add up to 0."""
        return NormalDist(float(weights @ self.means), max(1e-9, float(weights @ self.covariance @ weights)) ** 0.5)

    def against(self, one: int, other: int) -> NormalDist:
        variance = self.covariance[one, one] + self.covariance[other, other] - 2 * self.covariance[one, other]
        return NormalDist(float(self.means[one] - self.means[other]), max(1e-9, float(variance)) ** 0.5)


def shared_values(candidates: Sequence[Sequence[object]]) -> Floats:
    """For each two candidates, in how many knobs they have the same value."""
    columns = (np.unique(list(map(str, knob)), return_inverse=True)[1] for knob in zip(*candidates, strict=True))
    return sum((_same(column) for column in columns), np.zeros((len(candidates), len(candidates))))


def believe(shared: Floats, scores: Sequence[Score]) -> Belief:
    if not scores:
        return Belief(np.zeros(len(shared)), USUAL_SPREADS["knobs"] ** 2 * shared + np.eye(len(shared)) * 1e-3)
    who, seeds, starts, values = map(np.array, zip(*scores, strict=True))
    values = values - values.mean()
    alike = shared[np.ix_(who, who)]
    kinds = [alike, _same(who), _same(seeds), alike * _same(seeds), _same(starts), np.eye(len(who))]
    usual = variances = np.array(list(USUAL_SPREADS.values())) ** 2
    for _ in range(FIT_STEPS + 1):
        fitted, inverse = variances, np.linalg.inv(np.tensordot(variances, kinds, 1) + 1)  # The 1 is for the mean.
        weights = inverse @ values
        # MacKay's update: each kind's sum of squares, over the number of its effects that the rounds determine.
        squares = fitted**2 * [weights @ kind @ weights for kind in kinds]
        determined = fitted * [(inverse * kind).sum() for kind in kinds]
        variances = (squares + USUAL_WEIGHT * usual) / (determined + USUAL_WEIGHT)
    prior = fitted[0] * shared + fitted[1] * np.eye(len(shared))
    return Belief(prior[:, who] @ weights, prior - prior[:, who] @ inverse @ prior[who])


def _same(labels: NDArray[np.intp]) -> Floats:
    return np.equal.outer(labels, labels).astype(float)
