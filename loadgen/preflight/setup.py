"""From a plan and a healthy server to request bodies. Done once for all the points of a sweep."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from loadgen.engines.health import Served
from loadgen.engines.identity import Server
from loadgen.errors import InputError
from loadgen.files import MB, read_text
from loadgen.model import Json
from loadgen.plan import Plan
from loadgen.preflight import calibration
from loadgen.preflight.calibration import Count
from loadgen.preflight.probes import Prober
from loadgen.preflight.trials import Preflight
from loadgen.process.threads import in_thread
from loadgen.prompt import tokenizer
from loadgen.prompt.bodies import MARKERS, Bodies, marker
from loadgen.prompt.format import PromptFormat, choose_format, guessed_files, named_files
from loadgen.prompt.pieces import Pieces, cut_pieces
from loadgen.prompt.tokenizer import BUILTIN, ModelFiles, Tokenizer
from loadgen.workload.corpus import Corpus
from loadgen.workload.fixed import fixed_corpus

MAX_CORPUS_BYTES = 64 * MB


class Text(NamedTuple):
    tokenizer: Tokenizer
    pieces: Pieces


@dataclass(frozen=True)
class Setup:
    wording: PromptFormat
    bodies: Bodies
    corpus: Corpus
    count: Count
    window: int | None
    about: Json  # for run.json
    warnings: list[str]


def corpus_text(plan: Plan) -> str | None:
    return None if plan.corpus is None else read_text(Path(plan.corpus), MAX_CORPUS_BYTES)


def load_text(plan: Plan, files: ModelFiles | None) -> Text:
    counter = BUILTIN if files is None else tokenizer.load(files)
    return Text(counter, cut_pieces(counter.count, corpus_text(plan)))


async def prepare(
    plan: Plan,
    corpus: Corpus | None,
    models: list[Served],
    files: ModelFiles | None,
    loading: asyncio.Future[Text] | None,
    prober: Prober,
    servers: asyncio.Future[list[Server]],
) -> Setup:
    """`loading` is under way already if the user named the tokenizer."""
    warnings: list[str] = []
    served = next((each for each in models if each.name == plan.model), models[0] if models else None)
    if (model := plan.model or (served and served.name)) is None:
        raise InputError("the server lists no model at /v1/models; give --model")
    simulated, window = bool(served and served.simulated), served and served.context_tokens
    if loading is None:
        names = [name for name in (served and served.root, model) if name and not simulated]
        files = await in_thread(lambda: guessed_files(names)) if plan.tokenizer is None else None
        if files is None and plan.tokenizer is None and not simulated:  # the served name may hide the model
            names = [name for each in await servers for name in (each["tokenizer"], each["model"]) if name]
            files = await in_thread(lambda: guessed_files(names))
        loading = in_thread(lambda: load_text(plan, files))
    wording = choose_format(plan, model, files, simulated, warnings.append)
    preflight = Preflight(prober, wording, warnings.append)
    found = None if plan.skip_preflight else await preflight.run([each.name for each in models])
    counter, pieces = await loading
    count, calibrated = counter.count, None
    ratio = calibration.token_ratio(found, count) if found else None
    standing_in = files is None and (plan.tokenizer or "").lower() != "builtin"
    if found is not None and standing_in and not calibration.agrees(ratio):
        pieces, scale, error = await calibration.calibrate(preflight, found, corpus_text(plan), window)
        count, calibrated = (lambda text: round(BUILTIN.count(text) * scale)), {"scale": scale, "error": error}
        result = "could not be calibrated" if error is None else f"are calibrated on the server, to {abs(error):.1%}"
        warnings.append(f"no tokenizer for {model}: prompt lengths {result}; --tokenizer makes them exact")
    elif standing_in and found is None and not simulated:
        warnings.append(f"no tokenizer for {model} and no preflight: prompt lengths are a guess; give --tokenizer")
    elif ratio is not None and not calibration.agrees(ratio):
        warnings.append(f"the server counts {ratio:.2f} tokens for each of tokenizer {counter.name}'s; see --tokenizer")
    exact = found is not None and calibrated is None and calibration.agrees(ratio)
    wording = found.wording if found else wording
    if wording.envelope.completions:
        adds_bos = calibration.server_adds_bos(found, count) if found and exact else counter.adds_bos
        wording = wording.without_bos() if adds_bos else wording
    bodies = await in_thread(
        lambda: calibration.make_bodies(wording, counter.count, pieces, plan.seed, warnings.append)
    )
    if found is not None and (exact or calibrated):  # the trials are short words, which any tokenizer counts alike
        warn = warnings.append if exact else lambda _: None
        bodies = calibration.with_overhead(bodies, replace(found, wording=wording), counter.count, warn)
    corpus = corpus or _fixed(plan, bodies, warnings)
    limits = [limit for limit in (window, *(each["max_input_tokens"] for each in await servers)) if limit]
    if (window := min(limits, default=None)) is not None:  # SGLang's KV pool can be smaller than its context
        warnings += _misfits(await in_thread(corpus.peaks), window, plan)
    about = {
        "model": model,
        "simulated": simulated or bool(found and found.simulated),
        "context_window": window,
        "tokenizer": {"name": counter.name, "digest": counter.digest, "calibration": calibrated},
        "chat_template": wording.template and wording.template.place,
        "chat_template_kwargs": wording.kwargs,
        "merged_roles": wording.limits.alternate,
        "template_overhead": bodies.overhead._asdict(),
    }
    return Setup(wording, bodies, corpus, count, window, about, [*corpus.notes, *warnings])


def offline_bodies(plan: Plan, warn: calibration.Warn) -> tuple[Bodies, Count, str]:
    """With no server to ask: the bodies, the tokenizer's count, and a fresh marker."""
    files = named_files(plan)
    counter, pieces = load_text(plan, files)
    wording = choose_format(plan, plan.model or "simulated", files, files is None, warn)
    wording = wording.without_bos() if counter.adds_bos else wording
    return (
        calibration.make_bodies(wording, counter.count, pieces, plan.seed, warn),
        counter.count,
        marker(secrets.randbelow(MARKERS), 0),
    )


def _fixed(plan: Plan, bodies: Bodies, warnings: list[str]) -> Corpus:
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
