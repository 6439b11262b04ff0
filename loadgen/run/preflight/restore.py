"""The setup of a stored run, made again from its files and from what its preflight had learned."""

from dataclasses import replace
from datetime import datetime

from loadgen.base.clock import NS_PER_S
from loadgen.base.errors import InputError
from loadgen.plan.options import Plan
from loadgen.results.folder.info import BodyInfo, RunInfo
from loadgen.run.preflight.calibration import Calibration, make_bodies
from loadgen.run.preflight.setup import Setup, corpus_text, fixed_prompts
from loadgen.workload.mix import corpus_for
from loadgen.workload.prompt import tokenizer
from loadgen.workload.prompt.agent import ToolCosts, with_tools
from loadgen.workload.prompt.format import choose_format, named_files
from loadgen.workload.prompt.framing import Overhead, RoleLimits
from loadgen.workload.prompt.pieces import cut_pieces


def restore(info: RunInfo, plan: Plan) -> Setup:
    """`plan` is the run's, with the tokenizer and the template's arguments that were settled. No server is asked."""
    stored, learned = info.setup, info.bodies or BodyInfo()
    assert stored.model is not None and stored.tokenizer is not None
    files = named_files(plan)
    loaded = tokenizer.BUILTIN if files is None else tokenizer.load(files)
    if loaded.digest != stored.tokenizer.digest:
        raise InputError(f"--tokenizer {loaded.name}: is not the tokenizer that the run had ({stored.tokenizer.name})")
    fitted = stored.tokenizer.calibration
    calibration = None if fitted is None else Calibration(fitted.scale, fitted.error)
    pieces = cut_pieces(loaded.count, corpus_text(plan), 1.0 if fitted is None else fitted.scale)
    chosen = choose_format(plan, stored.model, files, stored.simulated, _ignore)
    if chosen.template is not None:
        chosen.template.now = learned.template_time or datetime.fromtimestamp(info.created_ns / NS_PER_S).isoformat()
    if info.bodies is None and loaded.adds_bos:
        learned = replace(learned, dropped_bos=chosen.without_bos().drop_prefix)
    prompt_format = replace(
        chosen,
        endpoint=replace(chosen.endpoint, only_max_tokens=learned.only_max_tokens),
        limits=RoleLimits(stored.merged_roles, learned.no_system),
        drop_prefix=learned.dropped_bos,
    )
    bodies = make_bodies(prompt_format, loaded.count, pieces, plan.seed, _ignore)
    bodies = replace(bodies, overhead=Overhead(**stored.template_overhead))
    if plan.tools:
        costs = learned.tool_costs
        bodies = with_tools(bodies, loaded.count, ToolCosts(costs[0], costs[1], costs[2:]) if costs[2:] else None)
    corpus = fixed_prompts(plan, bodies, []) if plan.isl else corpus_for(plan, plan.traces)
    return Setup(stored.model, stored.simulated, prompt_format, bodies, corpus, loaded, calibration, None, [])


def _ignore(_: str) -> None:
    """The run has given these warnings already."""
