"""From a plan and a healthy server to request bodies. Done once for all the points of a sweep."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.files import MB, read_text
from loadgen.engines.health import Served
from loadgen.engines.identity import Server
from loadgen.plan.options import Plan
from loadgen.run.preflight.calibration import (
    Calibration,
    Count,
    Warn,
    agrees,
    calibrate,
    make_bodies,
    server_adds_bos,
    token_ratio,
    with_overhead,
)
from loadgen.run.preflight.probes import Prober
from loadgen.run.preflight.tools import measure_tool_costs
from loadgen.run.preflight.trials import Preflight
from loadgen.run.process.threads import in_thread
from loadgen.workload.corpus import Corpus
from loadgen.workload.fixed import fixed_corpus
from loadgen.workload.logged_counts import check_sample
from loadgen.workload.prompt import tokenizer
from loadgen.workload.prompt.agent import with_tools
from loadgen.workload.prompt.bodies import MARKERS, Bodies, marker
from loadgen.workload.prompt.format import PromptFormat, choose_format, guessed_files, named_files
from loadgen.workload.prompt.pieces import Pieces, cut_pieces
from loadgen.workload.prompt.tokenizer import BUILTIN, ModelFiles, Tokenizer

MAX_CORPUS_BYTES = 64 * MB


class Vocabulary(NamedTuple):
    """A tokenizer, and the pieces of text that were cut with it."""

    tokenizer: Tokenizer
    pieces: Pieces


@dataclass(frozen=True)
class Setup:
    """All that the runs of a job need in order to write their requests."""

    model: str
    simulated: bool
    prompt_format: PromptFormat
    bodies: Bodies
    corpus: Corpus
    tokenizer: Tokenizer
    calibration: Calibration | None
    window: int | None
    warnings: list[str]

    def count(self, text: str) -> int:
        """Tokens, as the server would count them."""
        tokens = self.tokenizer.count(text)
        return tokens if self.calibration is None else round(tokens * self.calibration.scale)


def corpus_text(plan: Plan) -> str | None:
    return None if plan.corpus is None else read_text(Path(plan.corpus), MAX_CORPUS_BYTES)


def load_vocabulary(plan: Plan, files: ModelFiles | None) -> Vocabulary:
    loaded = BUILTIN if files is None else tokenizer.load(files)
    return Vocabulary(loaded, cut_pieces(loaded.count, corpus_text(plan)))


async def prepare(
    plan: Plan,
    corpus: Corpus | None,
    models: list[Served],
    files: ModelFiles | None,
    loading: asyncio.Future[Vocabulary] | None,
    prober: Prober,
    servers: asyncio.Future[list[Server]],
) -> Setup:
    """`loading` is under way already if the user named the tokenizer."""
    warnings: list[str] = []
    served = _served(plan, models)
    model, simulated = served.name, served.simulated
    if loading is None:
        files = None if plan.tokenizer or simulated else await _guess_files(served, servers, warnings.append)
        loading = in_thread(lambda: load_vocabulary(plan, files))
    prompt_format = choose_format(plan, model, files, simulated, warnings.append)
    preflight = Preflight(prober, prompt_format, warnings.append)
    found = None if plan.skip_preflight else await preflight.run([each.name for each in models])

    loaded, pieces = await loading
    ratio = token_ratio(found, loaded.count) if found else None
    exact = agrees(ratio)
    standing_in = files is None and (plan.tokenizer or "").lower() != "builtin"
    calibration = None
    if found is not None and standing_in and not exact:
        pieces, calibration = await calibrate(preflight, found, corpus_text(plan), served.context_tokens)
        warnings.append(f"no tokenizer for {model}: prompt lengths {calibration}; --tokenizer makes them exact")
    elif standing_in and found is None and not simulated:
        warnings.append(f"no tokenizer for {model} and no preflight: prompt lengths are a guess; give --tokenizer")
    elif ratio is not None and not exact:
        warnings.append(f"the server counts {ratio:.2f} tokens for each of tokenizer {loaded.name}'s; see --tokenizer")

    prompt_format = found.prompt_format if found else prompt_format
    if not prompt_format.endpoint.server_applies_template:
        adds_bos = server_adds_bos(found, loaded.count) if found and exact else loaded.adds_bos
        prompt_format = prompt_format.without_bos() if adds_bos else prompt_format
    bodies = await in_thread(lambda: make_bodies(prompt_format, loaded.count, pieces, plan.seed, warnings.append))
    if found is not None and (exact or calibration):  # the trials are short words, which any tokenizer counts alike
        warn = warnings.append if exact else lambda _: None
        bodies = with_overhead(bodies, replace(found, prompt_format=prompt_format), loaded.count, warn)
    if plan.tools:
        costs = await measure_tool_costs(prober, prompt_format, warnings.append) if found else None
        bodies = with_tools(bodies, loaded.count, costs)

    corpus = corpus or fixed_prompts(plan, bodies, warnings)
    # SGLang's KV pool can be smaller than its context.
    limits = [served.context_tokens, *(each["max_input_tokens"] for each in await servers)]
    if (window := min(filter(None, limits), default=None)) is not None:
        warnings += _misfits(await in_thread(corpus.peaks), window, plan)
    simulated = simulated or (found is not None and found.simulated)
    warnings = [*await in_thread(lambda: check_sample(corpus, loaded.count)), *corpus.notes, *warnings]
    return Setup(model, simulated, prompt_format, bodies, corpus, loaded, calibration, window, warnings)


def _served(plan: Plan, models: list[Served]) -> Served:
    """The listed model of the plan's name; else the first one listed, under that name."""
    if models:
        listed = next((each for each in models if each.name == plan.model), models[0])
        return listed._replace(name=plan.model or listed.name)
    if plan.model is None:
        raise InputError("the server lists no model at /v1/models; give --model")
    return Served(plan.model, root=None, context_tokens=None, simulated=False)


async def _guess_files(served: Served, servers: asyncio.Future[list[Server]], warn: Warn) -> ModelFiles | None:
    names = [name for name in (served.root, served.name) if name]
    if (files := await in_thread(lambda: guessed_files(names, warn))) is not None:
        return files
    # The served name may hide the model.
    stated = [name for each in await servers for name in (each["tokenizer"], each["model"]) if name]
    return await in_thread(lambda: guessed_files(stated, warn))


def offline_bodies(plan: Plan, warn: Warn) -> tuple[Bodies, Count, str]:
    """With no server to ask: the bodies, the tokenizer's count, and a fresh marker."""
    files = named_files(plan)
    loaded, pieces = load_vocabulary(plan, files)
    prompt_format = choose_format(plan, plan.model or "simulated", files, files is None, warn)
    prompt_format = prompt_format.without_bos() if loaded.adds_bos else prompt_format
    bodies = make_bodies(prompt_format, loaded.count, pieces, plan.seed, warn)
    return (
        with_tools(bodies, loaded.count) if plan.tools else bodies,
        loaded.count,
        marker(secrets.randbelow(MARKERS), 0),
    )


def fixed_prompts(plan: Plan, bodies: Bodies, warnings: list[str]) -> Corpus:
    assert plan.isl is not None
    overhead = bodies.marker_tokens + bodies.frame_tokens(bodies.limits.apply("su" if plan.shared_prefix else "u"))
    if plan.isl - plan.shared_prefix <= overhead:
        warnings.append(f"the marker and the template take {overhead} tokens, so prompts are longer than --isl")
    return fixed_corpus(plan.isl, plan.osl, plan.shared_prefix, overhead)


def _misfits(peaks: list[int], window: int, plan: Plan) -> list[str]:
    if not (over := sum(peak > window for peak in peaks)):
        return []
    if plan.isl is not None:
        return [f"--isl plus --osl is over the context window of {window:,} tokens"]
    remedy = f"--max-context-length {window - window // 100} drops them"  # with room for the template
    return [f"{over} of {len(peaks)} traces do not fit the window of {window:,} tokens; {remedy}"]
