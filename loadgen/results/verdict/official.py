"""Whether a run kept the AgentX rules. Each rule yields the ways in which it did not.

The rules are what the harness's scenario locks (agentx-harness 1.0.12) and what InferenceX checks afterwards. Both
leave the seed, the warm-up, the start instants, the idle cap and the grace period to the user.
"""

import re
from collections.abc import Iterator

from loadgen.plan.declare import Trait, flag, names_with
from loadgen.plan.options import SYSTEM_IDLE_CAP_S, Plan
from loadgen.results.evidence import Evidence
from loadgen.results.figures import stats
from loadgen.results.folder.usage import TOKEN_GAP
from loadgen.results.verdict.schema import UnofficialCode

Unofficial = Iterator[tuple[UnofficialCode, str]]
OFFICIAL_DURATION_S = 900
OFFICIAL_CORPORA = re.compile(
    r"hf:semianalysisai/cc-traces-weka-(with-subagents-(060226|060526|060826)|061326|061526|062126)(-256k)?(@.+)?"
)
FAILURE_LIMIT = 0.1  # InferenceX's, after the run, whatever limit stopped it or did not
WRONG_REPLIES = 0.01  # the share that may be shorter or longer than asked


def unofficial_reasons(run: Evidence) -> dict[UnofficialCode, str]:
    """In the order of `RULES`."""
    return {code: explanation for rule in RULES for code, explanation in rule(run)}


def _duration(run: Evidence) -> Unofficial:
    if (measured_s := run.figures["measured_s"]) < OFFICIAL_DURATION_S:
        yield "short", f"it measured {measured_s:.0f} s, under {OFFICIAL_DURATION_S} s"


def _server(run: Evidence) -> Unofficial:
    if run.figures["simulated"]:
        yield "simulated", "it is predicted, not measured" if run.figures["predicted"] else "the server was simulated"


def _corpus(run: Evidence) -> Unofficial:
    traces = run.folder.setup.traces
    if not OFFICIAL_CORPORA.fullmatch(str(run.folder.plan.traces).lower()):
        yield "corpus", "the traces were not the published AgentX corpus"
    elif traces and traces.count and traces.left_out > traces.count:
        yield "corpus", f"it kept only {traces.count} of the corpus's {traces.count + traces.left_out} traces"


def _options(run: Evidence) -> Unofficial:
    plan = run.folder.plan
    changed = [flag(name) for name in names_with(Plan, Trait.LOCKED) if getattr(plan, name) != getattr(Plan, name)]
    if plan.idle_cap < SYSTEM_IDLE_CAP_S:  # it would take the place of that cap, which the scenario locks
        changed.append(f"{flag('idle_cap')} to under {SYSTEM_IDLE_CAP_S:.0f} s")
    if plan.endpoint in ("messages", "responses"):
        changed.append(f"{flag('endpoint')} to {plan.endpoint}")
    if changed:
        yield "rules_changed", f"it changed {', '.join(changed)}"


def _failures(run: Evidence) -> Unofficial:
    requests = run.figures["requests"]
    failed, completed = requests["failed"], requests["ok"] + requests["failed"]
    if completed and failed / completed > FAILURE_LIMIT:
        yield "failures", f"{failed} of {completed} requests failed, over InferenceX's limit of {FAILURE_LIMIT:.0%}"


def _lengths(run: Evidence) -> Unofficial:
    body, tokens, ok = run.folder.plan.extra_body, run.figures["tokens"], run.ok
    overridden = body.keys() & {"max_tokens", "max_completion_tokens"}
    ignore_eos = body.get("ignore_eos", True)
    may_stop = not ignore_eos or str(ignore_eos).strip().lower() in ("false", "0", "no")
    long_share = stats.ratio((ok["output_tokens"] > ok["planned_output_tokens"]).sum(), len(ok))
    if overridden or may_stop or (tokens["short_share"] or 0) + (long_share or 0) > WRONG_REPLIES:
        yield "output_lengths", "replies did not have their recorded lengths"
    if abs(tokens["input_gap"] or 0) > TOKEN_GAP:
        yield "prompt_lengths", "prompts did not have their recorded lengths"


RULES = (_duration, _server, _corpus, _options, _failures, _lengths)
