"""Whether a measured acceptance length (AL) is the golden one."""

import math
from typing import NamedTuple

BIAS = 0.02
"""Allowed whatever the sample: a reply's last step is cut short, and engines count that step differently."""
SIGMAS = 4.0  # wide, because a run looks many times and at many workers
COARSEST = 0.06
"""With a wider tolerance than this share, agreement proves too little to be called verified."""
LEAST_DRAFTS = 50
LEAST_TOKENS = 1000


class Point(NamedTuple):
    curve: str
    thinking: str
    k: int
    length: float
    provisional: bool

    def __str__(self) -> str:
        doubt = ", provisional" * self.provisional
        return f"{self.length:.2f} ({self.curve}{doubt}, thinking {self.thinking}, K={self.k})"


class Finding(NamedTuple):
    status: str  # verified, mismatch or not verified
    reason: str
    tolerance: float | None = None


def standard_error(length: float, k: int, drafts: float) -> float:
    """An upper bound: a step yields between 1 and K + 1 tokens."""
    return math.sqrt(max(0.0, (length - 1) * (k + 1 - length)) / drafts)


def judge(golden: float, k: int, measured: float | None, counters: dict[str, float]) -> Finding:
    drafts = counters.get("drafts")
    if drafts is None:
        return Finding("not verified", "it exposes no draft counters" if counters else "no counters were measured")
    if not drafts and counters.get("generated_tokens", 0) - counters.get("requests", 0) > LEAST_TOKENS:
        return Finding("mismatch", "it generated tokens but drafted none")
    if measured is None or drafts < LEAST_DRAFTS:
        return Finding("not verified", f"only {drafts:.0f} drafts were counted")
    tolerance = BIAS * golden + SIGMAS * standard_error(golden, k, drafts)
    figures = f"measured AL {measured:.3f} against golden {golden:.2f} ± {tolerance:.2f}, over {drafts:,.0f} drafts"
    if abs(measured - golden) > tolerance:
        return Finding("mismatch", figures, tolerance)
    if tolerance > COARSEST * golden:
        return Finding("not verified", f"too few drafts: {figures}", tolerance)
    return Finding("verified", figures, tolerance)
