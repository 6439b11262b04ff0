"""What check_slurm.sh demands of the run folders: verdict RUN [REASON...], order RUN REFERENCE, kept RUN CUT_NS."""

import json
import sys
from pathlib import Path
from typing import Any

COMPARED_SESSIONS = 16


def records(run: str) -> list[dict[str, Any]]:
    rows = map(json.loads, Path(run, "requests.jsonl").read_text().splitlines())
    return [row for row in rows if row["phase"] != "probe"]


def session_number(row: dict[str, Any]) -> int:
    return int(row["session"][1:])


def verdict(run: str, *reasons: str) -> None:
    """A busy host may starve the client, which is shown but is no fault of Slurm's."""
    summary = json.loads(Path(run, "summary.json").read_text())
    requests, invalid = summary["requests"], summary["invalid_reasons"]
    print(f"{run}: {requests['ok']} ok, {requests['failed']} failed, invalid: {invalid}")
    assert requests["ok"] and set(invalid) - {"client_starved"} == set(reasons)


def first_turns(run: str) -> list[tuple[Any, ...]]:
    rows = (row for row in records(run) if session_number(row) < COMPARED_SESSIONS)
    return sorted((session_number(row), row["trace"], row["stream"], row["turn"], row["input_tokens"]) for row in rows)


def order(run: str, reference: str) -> None:
    """Two shards played the traces in name order, none twice in a pass and none left out, on one time line."""
    rows = records(run)
    played = sorted({(session_number(row), row["trace"], row["shard"]) for row in rows})
    traces = sorted({trace for _, trace, _ in played})
    assert [(n, trace) for n, trace, _ in played] == [(n, traces[n % len(traces)]) for n in range(len(played))]
    assert first_turns(run) == first_turns(reference)
    began_ns = [min(r["sent_ns"] for r in rows if r["phase"] == "profile" and r["shard"] == shard) for shard in (0, 1)]
    apart_ms = abs(began_ns[0] - began_ns[1]) / 1e6
    assert apart_ms < 1000  # the nodes' own clocks are 1000 s apart
    print(
        f"{run}: {len(played)} sessions in order; the first {COMPARED_SESSIONS} sent the same {len(first_turns(run))} "
        f"turns as {reference}; the tasks began {apart_ms:.0f} ms apart"
    )


def kept(run: str, cut_ns: str) -> None:
    """The results hold what task 1 measured before the cut, and all that task 0 measured."""
    ok = [row for row in records(run) if row["phase"] == "profile" and not row.get("error")]
    first, lost = ([row for row in ok if row["shard"] == shard] for shard in (0, 1))
    written = map(json.loads, Path(run, "shards/0/records.jsonl").read_text().splitlines())
    assert len(first) == sum(row["phase"] == "profile" and not row.get("error") for row in written)
    later = sum(row["sent_ns"] > int(cut_ns) for row in first)
    assert lost and later
    print(f"{run}: kept {len(lost)} replies of task 1 and {len(first)} of task 0, which sent {later} after the cut")


if __name__ == "__main__":
    checks: dict[str, Any] = {"verdict": verdict, "order": order, "kept": kept}
    checks[sys.argv[1]](*sys.argv[2:])
