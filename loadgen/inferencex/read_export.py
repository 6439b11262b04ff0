"""Reading a run of the AgentX harness, to compare with."""

from pathlib import Path

import numpy as np

from loadgen.base.errors import InputError
from loadgen.base.files import MB, parse_json, read_text
from loadgen.base.model import Json
from loadgen.inferencex.export import AGGREGATE, OVERFLOWS
from loadgen.results.comparison.compare import Sample
from loadgen.results.comparison.outcomes import Outcomes

PEER_METRICS = {"ttft": "time_to_first_token", "itl": "inter_token_latency", "e2el": "request_latency"}
MOST_OVERFLOWS = 10_000_000


def read_export(path: Path) -> Sample:
    """The harness records no cancelled or unsent request, and only counts its context overflows."""
    rows, turns, failed, sessions = [], [], [], dict[str, int]()
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            record = parse_json(line, str(path), number)
            try:
                about, metrics = record["metadata"], {name: m["value"] for name, m in record["metrics"].items()}
                if about.get("benchmark_phase", "profiling") != "profiling" or about.get("context_overflow_skip"):
                    continue
                session_id = about.get("root_correlation_id") or about.get("x_correlation_id")
                session = sessions.setdefault(session_id, len(sessions))
                if record.get("error"):
                    failed.append(session)
                    continue
                times = [about[f"request_{end}_ns"] / 1e9 for end in ("start", "end")]
                tokens = [metrics.get(f"{kind}_sequence_length") for kind in ("input", "output")]
                values = [metrics[name] / 1e3 if metrics.get(name) else None for name in PEER_METRICS.values()]
                rows.append([*values, session, *times, *tokens])
                turns.append((about["conversation_id"], about["turn_index"]))
            except (KeyError, TypeError, AttributeError) as error:
                raise InputError(f"{path}: line {number}: not a record of the harness ({error!r})") from None
    names = (*PEER_METRICS, "session", "sent", "end", "input_tokens", "output_tokens")
    columns = dict(zip(names, np.array(rows, float).reshape(-1, len(names)).T, strict=True))
    aggregate = path.with_name(AGGREGATE)
    top = parse_json(read_text(aggregate, 256 * MB), str(aggregate)) if aggregate.is_file() else {}
    phase: Json = (top.get("input_config", {}).get("phases") or [{}])[-1]
    settings = {"seed": top.get("run_info", {}).get("random_seed"), "duration": phase.get("duration")}
    workload = {name: value for name, value in settings.items() if value is not None}
    invalid_reasons = ["cancelled"] if top.get("was_cancelled") else []
    if not rows:
        invalid_reasons.append("no_success")
    outcomes: Outcomes = {"ok": columns["session"], "failed": np.array(failed, float)}
    if top:  # an overflow ends its session, so no two share one
        outcomes["overflowed"] = len(sessions) + np.arange(_overflows(top, aggregate), dtype=float)
    return Sample(path.parent, phase.get("concurrency"), workload, invalid_reasons, False, turns, columns, outcomes)


def _overflows(top: Json, path: Path) -> int:
    figure = top.get(OVERFLOWS, {"avg": 0})
    count = figure.get("avg") if isinstance(figure, dict) else None
    if not isinstance(count, int | float) or not 0 <= count <= MOST_OVERFLOWS:
        raise InputError(f"{path}: {OVERFLOWS}: its avg is not a count of requests")
    return int(count)
