"""What the pairs so far say of B against A."""

from typing import TypedDict

from loadgen.jobs.rounds.pairs import Match
from loadgen.results.comparison.paired import LEAST_PAIRS, FigureChange, Verdict, changes, loss_of, verdict_of

NAMES = {"throughput": "throughput", "errors": "errors"}


class Decision(TypedDict):
    """The head of `ab.json`."""

    verdict: Verdict
    reason: str
    figures: list[FigureChange]  # Their intervals hold together with 95% confidence, at every look.
    margin: float
    pairs: int
    spent_s: float
    needs_s: float | None  # if it is inconclusive: about how much longer it would take, where that can be told
    simulated: bool


def decide(match: Match, final: bool = True) -> Decision:
    history, pairs = match.history, match.pairs()
    margin, losses = history.options.margin, match.losses()
    rows = changes(pairs, margin, match.is_spent()) if pairs else []
    verdict: Verdict = verdict_of(rows, margin, final) if rows else "inconclusive"
    needs_s = None
    if losses:
        reason = "; ".join(f"{side.upper()} is out: {fault.reason}" for side, fault in losses.items())
        others = [each for side in match.rounds() for each in side if each.row["side"] not in losses]
        bears_it = any(each.outcome.sample.output_tokens and not each.unusable for each in others)
        verdict = ("worse" if "b" in losses else "better") if bears_it else "inconclusive"
    elif verdict != "inconclusive":
        reason = _reason(rows, verdict, margin)
    elif cause := match.trouble() or (history.testbed.stopped and history.testbed.stopped.reason):
        reason = cause
    else:
        open_rows = _open_rows(rows)
        reason = _reason(rows, verdict, margin) if len(pairs) >= LEAST_PAIRS else f"{len(pairs)} pair(s) are too few"
        wanted = [row["pairs_needed"] or 2 * max(len(pairs), LEAST_PAIRS) for row in open_rows]
        # One figure that is worse decides, but to pass B every figure must be cleared.
        looks_worse = [n for n, row in zip(wanted, open_rows, strict=True) if loss_of(row) > margin]
        if pairs:
            needs_s = (min(looks_worse or [max(wanted)]) / len(pairs) - 1) * history.spent_s
    summaries = [each.outcome.summary for each in history.rounds if each.outcome.summary]
    return Decision(
        verdict=verdict,
        reason=reason,
        figures=rows,
        margin=margin,
        pairs=len(pairs),
        spent_s=history.spent_s,
        needs_s=needs_s,
        simulated=any(summary["simulated"] for summary in summaries),
    )


def figure_name(name: str) -> str:
    return NAMES.get(name) or " ".join(reversed(name.upper().split("."))).replace("MEAN", "mean")


def _open_rows(rows: list[FigureChange]) -> list[FigureChange]:
    undecided = [row for row in rows if row["verdict"] == "undecided"]
    if any(row["verdict"] == "better" for row in rows):
        return [row for row in undecided if row["may_be_worse"]]
    return undecided


def _reason(rows: list[FigureChange], verdict: Verdict, margin: float) -> str:
    def listed(chosen: list[FigureChange]) -> str:
        return ", ".join(figure_name(row["name"]) for row in chosen)

    if verdict == "same":
        return f"every figure is within {100 * margin:g}% of A's"
    parts = [
        f"B is {word} in {listed(chosen)}"
        for word in ("better", "worse")
        if (chosen := [row for row in rows if row["verdict"] == word])
    ]
    if verdict == "better":
        parts.append(f"nothing else looks worse by over {100 * margin:g}%")
    elif verdict == "inconclusive":
        parts.append(f"the budget is spent, and {listed(_open_rows(rows))} may still differ by over {100 * margin:g}%")
    return ", and ".join(parts) if len(parts) < 3 else "; ".join(parts)
