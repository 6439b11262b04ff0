"""Reading a run of the AgentX harness, to compare with."""

from pathlib import Path

import numpy as np

from loadgen.errors import InputError
from loadgen.figures.compare import Sample
from loadgen.files import MB, parse_json, read_text
from loadgen.inferencex.export import AGGREGATE
from loadgen.model import Json

PEER_METRICS = {"ttft": "time_to_first_token", "itl": "inter_token_latency", "e2el": "request_latency"}


def read_export(path: Path) -> Sample:
    rows, turns, sessions = [], [], dict[str, int]()
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
                continue
            record = parse_json(line, str(path), number)
            try:
                about, metrics = record["metadata"], {name: m["value"] for name, m in record["metrics"].items()}
                if record.get("error") or about.get("benchmark_phase", "profiling") != "profiling":
                    continue
                session = about.get("root_correlation_id") or about.get("x_correlation_id")
                times = [about[f"request_{end}_ns"] / 1e9 for end in ("start", "end")]
                tokens = [metrics.get(f"{kind}_sequence_length") for kind in ("input", "output")]
                values = [metrics[name] / 1e3 if metrics.get(name) else None for name in PEER_METRICS.values()]
                rows.append([*values, sessions.setdefault(session, len(sessions)), *times, *tokens])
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
    return Sample(path.parent, phase.get("concurrency"), workload, invalid_reasons, False, turns, columns)
