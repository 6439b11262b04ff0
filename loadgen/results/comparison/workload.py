"""The settings that must be the same before two runs' figures can stand side by side."""

from loadgen.results.run import Run

LOAD_OPTIONS = ("isl", "osl", "shared_prefix", "speedup", "start", "warmup", "idle_cap", "cancel_rate")
PROMPT_OPTIONS = ("thinking", "extra_body", "corpus")
SAMPLE_OPTIONS = ("seed", "duration", "requests")
"""These decide only which part of a workload is measured."""


def workload_of(run: Run) -> dict[str, object]:
    """By name. The concurrency and the rate are not among them."""
    workload: dict[str, object] = {name: run.plan[name] for name in (*SAMPLE_OPTIONS, *LOAD_OPTIONS, *PROMPT_OPTIONS)}
    return workload | {
        "model": run.summary["model"],
        "traces": _traces_label(run),
        "trace count": run.folder.trace_count,
        "the start of latency": run.summary["latency_from"],
    }


def _traces_label(run: Run) -> str | None:
    """The start of their digest; their name if the run ended before that was known."""
    traces = run.folder.setup.get("traces")
    if not traces:
        return None
    return (traces.get("digest") or "")[:12] or traces.get("name")
