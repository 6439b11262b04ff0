"""What the harness's summary and log say of a run, in the forms of its versions 0.8 and 1.0."""

import contextlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.files import MB, parse_json, read_text
from loadgen.base.model import Json
from loadgen.inferencex.export import AGGREGATE
from loadgen.inferencex.flags import SCENARIOS, dataset_labels
from loadgen.inferencex.phase_log import LOG
from loadgen.plan import values
from loadgen.plan.declare import read_fields
from loadgen.plan.options import Plan

MAX_COUNT = 10_000_000
_PROFILING = r"Phase \S*profiling(?: \(profiling\))?"
_STARTED = re.compile(rf"{_PROFILING} started")
_COMPLETE = re.compile(rf"{_PROFILING} complete \|.*? cancelled=(\d[\d,]{{0,8}})\b.*?elapsed=(\d{{1,7}}(?:\.\d+)?)s")
_ABORTED = re.compile(r"Run aborted (\(.*)")


def at(document: Any, *path: str | int) -> Any:
    """None where the document has another shape."""
    try:
        for key in path:
            document = document[key]
    except (KeyError, IndexError, TypeError):
        return None
    return document


def figure(document: Any, *path: str) -> float | None:
    value = at(document, *path)
    return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


@dataclass(frozen=True)
class HarnessSummary:
    """`profile_export_aiperf.json`. Its document is empty if the folder has none."""

    path: Path
    document: Json

    @classmethod
    def read(cls, folder: Path) -> "HarnessSummary":
        path = folder / AGGREGATE
        document = parse_json(read_text(path, 256 * MB), str(path)) if path.is_file() else {}
        if not isinstance(document, dict):
            raise InputError(f"{path}: not the harness's summary, which is a JSON object")
        return cls(path, document)

    def count(self, name: str) -> int:
        if name not in self.document:
            return 0
        if (count := figure(self.document, name, "avg")) is None or not 0 <= count <= MAX_COUNT:
            raise InputError(f"{self.path}: {name}: its avg is not a count of requests")
        return int(count)

    @property
    def simulated(self) -> bool:
        """Only loadgen's own export can say so."""
        return at(self.document, "metadata", "simulated") is True

    def options(self) -> Json:
        """Those of loadgen's options that it states, or that its scenario implies."""
        config = self.document.get("input_config")
        phases = at(config, "phases")
        measured = [each for each in phases if at(each, "kind") != "warmup"] if isinstance(phases, list) else []
        load = at(measured, -1) or at(config, "loadgen")
        data = at(config, "datasets", 0) or at(config, "input")
        implied = SCENARIOS.get(str(at(config, "scenario")), {})
        ratios = [at(load, f"trajectory_start_{end}_ratio") for end in ("min", "max")]
        ratios = [_first(ratios[0], implied.get("start_low")), _first(ratios[1], implied.get("start_high"))]
        idle_cap = "trace_idle_gap_cap_seconds"
        stated = {
            "model": at(config, "models", "items", 0, "name") or at(config, "endpoint", "model_names", 0),
            "url": self._url(),
            "traces": self._traces(data),
            "max_traces": at(data, "entries") or at(data, "conversation", "num_dataset_entries"),
            "max_context_length": at(data, "max_context_length"),
            "seed": _first(at(self.document, "run_info", "random_seed"), at(data, "random_seed")),
            "conc": at(load, "concurrency"),
            "duration": at(load, "duration") or at(load, "benchmark_duration"),
            "grace": _first(at(load, "grace_period"), at(load, "benchmark_grace_period")),
            "warmup": _first(at(load, "warmup_requests_per_lane"), implied.get("warmup")),
            "start": None if None in ratios else f"{ratios[0]},{ratios[1]}",
            "idle_cap": _first(at(data, idle_cap), at(load, idle_cap), implied.get("idle_cap")),
            "failure_limit": at(load, "failed_request_threshold"),
        }
        try:
            return read_fields(Plan, stated)
        except InputError as error:
            raise InputError(f"{self.path}: input_config: {error}") from None

    def _url(self) -> str | None:
        """One with a password or a query may hold a key, so it is not taken."""
        with contextlib.suppress(ValueError):
            return values.base_urls(at(self.document, "input_config", "endpoint", "urls") or [])
        return None

    def _traces(self, data: Any) -> str | None:
        name = at(self.document, "metadata", "dataset", "hf_dataset_name")
        if not name and (alias := at(data, "public_dataset") or at(data, "dataset")):
            with contextlib.suppress(InputError):
                name = dataset_labels(str(alias))["hf_dataset_name"]
        return f"hf:{name}" if name else at(data, "path") or at(data, "file")


@dataclass(frozen=True)
class HarnessLog:
    """What the `Phase` lines say of the measured phase."""

    started: bool = False
    cancelled: int | None = None  # None unless the phase came to its end
    elapsed_s: float | None = None
    aborted: str | None = None  # why, in the harness's words

    @classmethod
    def read(cls, folder: Path) -> "HarnessLog":
        """InferenceX's job has the same lines in the log beside the folder."""
        log = cls()
        if (path := next(filter(Path.is_file, [folder / LOG, folder.parent / "benchmark.log"]), None)) is None:
            return log
        with path.open(encoding="utf-8", errors="replace") as file:
            for line in file:
                if _STARTED.search(line):
                    log = cls(started=True)  # the log of a folder that was used twice has both runs
                elif found := _COMPLETE.search(line):
                    log = replace(log, cancelled=int(found[1].replace(",", "")), elapsed_s=float(found[2]))
                elif found := _ABORTED.search(line):
                    log = replace(log, aborted=found[1])
        return log


def _first(*candidates: Any) -> Any:
    return next((each for each in candidates if each is not None), None)
