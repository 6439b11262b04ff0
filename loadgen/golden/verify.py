"""Whether a measured acceptance length (AL) is the golden one."""

import math
from typing import Literal, NamedTuple

from loadgen.base.model import Drafting

BIAS = 0.02
"""Allowed whatever the sample: a reply's last step is cut short, and engines count that step differently."""
SIGMAS = 4.0  # wide, because a run looks many times and at many workers
COARSEST = 0.06
"""With a wider tolerance than this share, agreement proves too little to be called verified."""
LEAST_DRAFTS = 50
LEAST_TOKENS = 1000


class Point(NamedTuple):
    """One golden acceptance length: a curve at one thinking mode and one draft length K."""

    curve: str
    thinking: str
    k: int
    length: float
    provisional: bool

    def __str__(self) -> str:
        curve = f"{self.curve}, provisional" if self.provisional else self.curve
        return f"{self.length:.2f} ({curve}, thinking {self.thinking}, K={self.k})"


class PinVerdict(NamedTuple):
    """Whether a worker's measured acceptance length is the golden one, and why."""

    status: Literal["verified", "mismatch", "not verified"]
    reason: str
    tolerance: float | None = None


def standard_error(length: float, k: int, drafts: float, requests_per_draw: float = 1.0) -> float:
    """An upper bound. A step yields between 1 and K + 1 tokens, and a pin draws one of the two nearest lengths."""
    alone = max(0.0, (length - 1) * (k + 1 - length))
    shared = (length % 1) * (1 - length % 1) * requests_per_draw
    return math.sqrt(max(alone, shared) / drafts)


def judge(golden: float, k: int, seen: Drafting) -> PinVerdict:
    """Compare what a worker's counters show with the golden acceptance length for K."""
    drafts, measured = seen.drafts, seen.acceptance_length
    if drafts is None:
        return PinVerdict("not verified", "it exposes no draft counters")
    if not drafts and seen.decoded_tokens > LEAST_TOKENS:
        return PinVerdict("mismatch", "it generated tokens but drafted none")
    if measured is None or drafts < LEAST_DRAFTS:
        return PinVerdict("not verified", f"only {drafts:.0f} drafts were counted")
    if seen.k is not None and abs(seen.k - k) >= 0.5:  # a draft near the end of the window can be shorter
        return PinVerdict("mismatch", f"it drafts {seen.k:.3g} tokens a step, but the golden point is for K={k}")
    tolerance = BIAS * golden + SIGMAS * standard_error(golden, k, drafts, seen.requests_per_draw)
    figures = f"measured AL {measured:.3f} against golden {golden:.2f} ± {tolerance:.2f}, over {drafts:,.0f} drafts"
    if abs(measured - golden) > tolerance:
        return PinVerdict("mismatch", figures, tolerance)
    if tolerance > COARSEST * golden:
        return PinVerdict("not verified", f"too few drafts: {figures}", tolerance)
    return PinVerdict("verified", figures, tolerance)
