"""Whether a run kept the AgentX rules. Each rule yields the ways in which it did not."""

from collections.abc import Iterator

from loadgen.figures.evidence import Evidence
from loadgen.figures.schema import UnofficialCode
from loadgen.figures.tokens import TOKEN_GAP
from loadgen.plan import flag
from loadgen.rundir.read import default_plan

Unofficial = Iterator[tuple[UnofficialCode, str]]
OFFICIAL_DURATION_S = 900
OFFICIAL_CORPUS = "hf:semianalysisai/cc-traces-weka"
OFFICIAL_TRACES = 393
FIXED_OPTIONS = ("speedup", "idle_cap", "start", "warmup", "rate", "requests", "cancel_rate", "canary")
SHORT_REPLIES = 0.01  # the share that is allowed


def unofficial_reasons(run: Evidence) -> dict[UnofficialCode, str]:
    """In the order of `RULES`."""
    return {code: explanation for rule in RULES for code, explanation in rule(run)}


def _duration(run: Evidence) -> Unofficial:
    if (measured_s := run.figures["measured_s"]) < OFFICIAL_DURATION_S:
        yield "short", f"it measured {measured_s:.0f} s, under {OFFICIAL_DURATION_S} s"


def _server(run: Evidence) -> Unofficial:
    if run.figures["simulated"]:
        yield "simulated", "the server was simulated"


def _corpus(run: Evidence) -> Unofficial:
    plan = run.folder.plan
    published = (plan["traces"] or "").lower().startswith(OFFICIAL_CORPUS)
    cut_short = run.folder.trace_count == plan["max_traces"] and plan["max_traces"] != OFFICIAL_TRACES
    if cut_short or not published:
        yield "corpus", "the traces were not the published AgentX corpus"


def _options(run: Evidence) -> Unofficial:
    defaults = default_plan()
    if changed := [flag(name) for name in FIXED_OPTIONS if run.folder.plan[name] != defaults[name]]:
        yield "rules_changed", f"it changed {', '.join(changed)}"


def _lengths(run: Evidence) -> Unofficial:
    body, tokens = run.folder.plan["extra_body"], run.figures["tokens"]
    overridden = body.keys() & {"max_tokens", "max_completion_tokens"}
    if overridden or not body.get("ignore_eos", True) or (tokens["short_share"] or 0) > SHORT_REPLIES:
        yield "output_lengths", "replies did not have their recorded lengths"
    if abs(tokens["input_gap"] or 0) > TOKEN_GAP:
        yield "prompt_lengths", "prompts did not have their recorded lengths"


RULES = (_duration, _server, _corpus, _options, _lengths)
