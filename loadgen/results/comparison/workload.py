"""The settings that must be the same before two runs' figures can stand side by side."""

from loadgen.plan.declare import Trait, flag, names_with
from loadgen.plan.options import Plan
from loadgen.results.run import Run

SAMPLE_OPTIONS = tuple(map(flag, names_with(Plan, Trait.SAMPLE)))
DIGEST_SHOWN = 12


def workload_of(run: Run) -> dict[str, object]:
    """By flag. A file counts by its content, where the run has its digest. The load's level is not among them."""
    setup, traces = run.folder.setup, run.folder.setup.traces
    digests = {
        "tokenizer": setup.tokenizer and setup.tokenizer.digest,
        "chat_template": setup.chat_template_digest,
        "corpus": run.folder.info.corpus_digest,
    }
    names = names_with(Plan, Trait.WORKLOAD | Trait.SAMPLE)
    if setup.imported:  # what the harness did not state is not known to differ
        names = tuple(name for name in names if name in setup.imported.options and name != "traces")
    workload = {flag(name): (digests.get(name) or "")[:DIGEST_SHOWN] or run.plan[name] for name in names}
    if not setup.imported or (traces and traces.digest):
        workload["--traces"] = traces and ((traces.digest or "")[:DIGEST_SHOWN] or traces.name)
        workload["trace count"] = traces and traces.count
    return (
        workload
        | named_workload(run.summary["model"], run.plan["traces"])
        | {"the shape of the load": run.folder.shape.kind}
    )


def named_workload(model: str | None, traces: object) -> dict[str, object]:
    """What can be compared by name alone, which a path on some other machine cannot."""
    dataset = traces.lower().partition("@")[0] if isinstance(traces, str) and traces.lower().startswith("hf:") else None
    return {name: value for name, value in (("model", model), ("dataset", dataset)) if value}
