"""A worker's batches: how their size sets the time of a step, and what kept them from growing."""

from typing import Literal, NamedTuple

import numpy as np

from loadgen.results.figures import stats
from loadgen.results.figures.schema import Room
from loadgen.results.folder.table import Floats

FULL, LEAST_FULL = 0.9, 0.5
LEAST_SPREAD = 1.25  # of the larger batches over the smaller, for a slope


class Steps(NamedTuple):
    """For each interval between two scrapes in which a worker decoded."""

    batch: Floats  # of one rank
    seconds: Floats  # between the outputs of its requests, added up
    outputs: Floats

    @property
    def mean_s(self) -> float | None:
        return stats.ratio(self.seconds.sum(), self.outputs.sum())

    @property
    def mean_batch(self) -> float | None:
        return stats.ratio(float(self.batch @ self.outputs), self.outputs.sum())

    def slope_s(self) -> float | None:
        """Of the line through the mean of the smaller batches and that of the larger, if each is a real share."""
        larger = self.batch > (self.mean_batch or 0)
        low, high = (Steps(*(column[half] for column in self)) for half in (~larger, larger))
        if min(len(low.batch), len(high.batch)) < max(3, len(self.batch) / 5):
            return None
        low_batch, high_batch = low.mean_batch or 0, high.mean_batch or 0
        if high_batch < LEAST_SPREAD * low_batch:
            return None
        return max(0, (high.mean_s or 0) - (low.mean_s or 0)) / (high_batch - low_batch)


class QueueSamples(NamedTuple):
    """The gauges of each rank at each scrape."""

    waiting: Floats
    deferred: Floats
    running: Floats
    kv_usage: Floats


def room_of(samples: QueueSamples, prompt_share: float, batch_limit: float | None, mostly_decodes: bool) -> Room | None:
    """`prompt_share` is the mean prompt's share of a rank's KV cache.

    Where the engine does not state its limit, a batch that stands at its peak whenever requests wait shows it. That
    does not hold of a worker that mostly prefills, since its budget of tokens also lets only so many run, nor
    of requests that wait for their KV.
    """
    waiting = np.nan_to_num(samples.waiting)
    if not waiting.sum():
        return None

    def usual(values: Floats, quantile: float = 0.5) -> float | None:
        order = np.argsort(values)
        found = values[order][waiting[order].cumsum().searchsorted(quantile * waiting.sum())]
        return None if np.isnan(found) else float(found)

    running, kv_usage, peak = usual(samples.running), usual(samples.kv_usage), np.nan_to_num(samples.running).max()
    full: Literal["kv", "batch"] | None = None
    if (kv_usage or 0) >= np.clip(1 - prompt_share, LEAST_FULL, FULL):
        full = "kv"
    elif batch_limit:
        full = "batch" if (running or 0) >= FULL * batch_limit else None
    elif mostly_decodes and peak and np.nansum(samples.deferred) < waiting.sum() / 2:
        full = "batch" if usual(samples.running, 0.25) == peak else None
    return {"running": running, "kv_usage": kv_usage, "full": full}
