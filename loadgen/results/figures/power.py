"""Energy from the samples of GPU power. A gap is never read as zero."""

import itertools
from typing import NamedTuple

import numpy as np

from loadgen.results.figures import stats
from loadgen.results.figures.schema import Power, PowerGap, Throughput
from loadgen.results.folder.read import RunFolder
from loadgen.results.folder.table import Floats, Table

LONGEST_STEP_S = 3.0  # between two readings; InferenceX's limit too
LEAST_COVERED = 0.95


class GpuReadings(NamedTuple):
    """One GPU's readings, by rising time since the measurement began."""

    meter: str
    id: str | None  # None for a meter that never listed its GPUs
    times_s: Floats
    watts: Floats

    def spans(self, start_s: float, end_s: float) -> tuple[Floats, Floats]:
        """The starts and ends of the parts of a window that lie between two readings close enough to each other."""
        starts, ends = self.times_s[:-1].clip(start_s, end_s), self.times_s[1:].clip(start_s, end_s)
        kept = (np.diff(self.times_s) <= LONGEST_STEP_S) & (ends > starts)
        return starts[kept], ends[kept]

    def energy(self, start_s: float, end_s: float) -> tuple[float, float]:
        """The joules of those parts, by trapezoids, and their seconds."""
        starts, ends = self.spans(start_s, end_s)
        if not len(starts):
            return 0.0, 0.0
        middle_watts = np.interp((starts + ends) / 2, self.times_s, self.watts)
        return float(middle_watts @ (ends - starts)), float((ends - starts).sum())


def gpu_readings(folder: RunFolder) -> list[GpuReadings]:
    by_meter: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for line in folder.power:
        of_meter = by_meter.setdefault(line["meter"], {})
        for index, watts in line["watts"].items():
            readings = of_meter.setdefault(index, [])
            if watts is not None:
                readings.append((folder.table.seconds(line["ns"]), watts))
    gpus = []
    for meter, of_meter in by_meter.items():
        if not of_meter:
            gpus.append(GpuReadings(meter, None, np.empty(0), np.empty(0)))
        for index, readings in of_meter.items():
            times_s, all_watts = np.array(sorted(readings), float).reshape(-1, 2).T
            gpus.append(GpuReadings(meter, index, times_s, all_watts))
    return gpus


def window_of(ok: Table) -> tuple[float, float]:
    """The same time as throughput has."""
    return float(ok["sent"].min()), float(ok["end"].max())


def power(folder: RunFolder, ok: Table, rates: Throughput) -> Power | None:
    """A short gap counts at its GPU's mean."""
    if not (folder.plan.power and rates["duration_s"]):
        return None
    gpus, window = gpu_readings(folder), window_of(ok)
    energies = [gpu.energy(*window) for gpu in gpus]
    covered = min((seconds / rates["duration_s"] for _, seconds in energies), default=0.0)
    watts = sum(joules / seconds for joules, seconds in energies) if covered >= LEAST_COVERED else None

    def joules_per(rate: float | None) -> float | None:
        return stats.ratio(watts, rate) if watts and rate else None

    per_token = joules_per(rates["total_tokens_per_s"])
    return {
        "gpus": sum(gpu.id is not None for gpu in gpus),
        "covered": min(1.0, covered),
        "gaps": _gaps(folder, gpus, *window),
        "watts": watts,
        "watts_per_gpu": watts / len(gpus) if watts else None,
        "joules": watts * rates["duration_s"] if watts else None,
        "joules_per_request": joules_per(rates["requests_per_s"]),
        "joules_per_token": per_token,
        "joules_per_output_token": joules_per(rates["output_tokens_per_s"]),
        "tokens_per_s_per_mw": 1e6 / per_token if per_token else None,
    }


def _gaps(folder: RunFolder, gpus: list[GpuReadings], start_s: float, end_s: float) -> list[PowerGap]:
    """A gap that several GPUs of a meter share is given once."""
    found: dict[tuple[str, float, float], None] = {}
    for gpu in gpus:
        spans = [(start_s, start_s), *zip(*gpu.spans(start_s, end_s), strict=True), (end_s, end_s)]
        for (_, from_s), (to_s, _) in itertools.pairwise(spans):
            if to_s > from_s:
                found[gpu.meter, float(from_s), float(to_s)] = None
    failures = [
        (line["meter"], folder.table.seconds(line["ns"]), line["gap"]) for line in folder.power if "gap" in line
    ]
    gaps: list[PowerGap] = []
    for meter, from_s, to_s in found:
        causes = (cause for name, at_s, cause in failures if name == meter and from_s - LONGEST_STEP_S <= at_s <= to_s)
        gaps.append({"meter": meter, "from_s": from_s, "to_s": to_s, "cause": next(causes, None)})
    return gaps
