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
    workload = {flag(name): (digests.get(name) or "")[:DIGEST_SHOWN] or run.plan[name] for name in names}
    return workload | {
        "--traces": traces and ((traces.digest or "")[:DIGEST_SHOWN] or traces.name),
        "model": run.summary["model"],
        "trace count": traces and traces.count,
        "the shape of the load": run.folder.shape.kind,
    }
