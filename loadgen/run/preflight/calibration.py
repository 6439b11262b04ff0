"""Making our token counts the server's: the template's overhead, BOS, and calibration without a tokenizer."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from loadgen.run.preflight.trials import Findings, Preflight, Trial
from loadgen.run.process.threads import in_thread
from loadgen.workload.prompt import framing
from loadgen.workload.prompt.bodies import Bodies, marker
from loadgen.workload.prompt.format import PromptFormat
from loadgen.workload.prompt.framing import Overhead
from loadgen.workload.prompt.pieces import Pieces, cut_pieces
from loadgen.workload.prompt.tokenizer import BUILTIN

Count = Callable[[str], int]
Warn = Callable[[str], None]
AGREEMENT = 0.02
CALIBRATION_ROUNDS = 3
TOKENIZE_SAMPLE, USAGE_SAMPLE = 3500, 2500  # tokens


class Calibration(NamedTuple):
    """The server's tokens for each of the word rule's, and the error left on fresh text."""

    scale: float
    error: float | None

    def __str__(self) -> str:
        if self.error is None:
            return "could not be calibrated"
        return f"are calibrated on the server, to {abs(self.error):.1%}"


def make_bodies(prompt_format: PromptFormat, count: Count, pieces: Pieces, seed: int, warn: Warn) -> Bodies:
    marker_tokens = count(marker(0, 0) + " return") - count(" return")
    frame = None
    if prompt_format.template is not None:
        frame, exact, stable = framing.learn(
            prompt_format.template, prompt_format.kwargs, prompt_format.limits, count, prompt_format.drop_prefix
        )
        if not exact:
            warn("the chat template depends on more than the roles nearby, so long prompts are framed approximately")
        elif not stable:
            warn("the chat template rewrites earlier messages, so a turn's prompt is no prefix of the next")
    for note in filter(None, [prompt_format.limits.describe(), pieces.note]):
        warn(note)
    return Bodies(prompt_format.endpoint, pieces, seed, marker_tokens, prompt_format.limits, frame)


def token_ratio(found: Findings, count: Count) -> float | None:
    """The server's tokens for each of ours, from two prompts that differ only in text."""
    if found.long is None:
        return None
    return (found.long.tokens - found.short.tokens) / (count(found.long.contents[0]) - count(found.short.contents[0]))


def agrees(ratio: float | None) -> bool:
    return ratio is not None and abs(ratio - 1) <= AGREEMENT


def server_adds_bos(found: Findings, count: Count) -> bool:
    return found.short.tokens > count(found.prompt_format.render(found.short.shape, found.short.contents))


def with_overhead(bodies: Bodies, found: Findings, count: Count, warn: Warn) -> Bodies:
    """Whatever the server counts beyond our own count, as so much a request and so much a message."""

    def excess(trial: Trial) -> int:
        ours = sum(count("\n" + text) - count("\n") for text in trial.contents)
        dropped = bool(found.prompt_format.drop_prefix)  # the trials still had it
        return trial.tokens - dropped - ours - bodies.frame_tokens(trial.shape)

    single = excess(found.short)
    per_message = (excess(found.dialogue) - single) / 2 if found.dialogue else 0.0
    base = single - per_message
    with_system = excess(found.roles) - per_message * len(found.roles.shape) if found.roles else base
    if bodies.framing is not None and not found.simulated and max(abs(single), abs(with_system)) > 2:
        warn(f"the server's chat template is not ours: it counts {single:+d} tokens on a prompt of one message")
    return replace(bodies, overhead=Overhead(base, with_system, per_message))


async def calibrate(
    preflight: Preflight, found: Findings, corpus: str | None, window: int | None
) -> tuple[Pieces, Calibration]:
    """Pieces cut by the word rule and scaled to the server's counts."""
    by_tokenize = await preflight.tokenize("value") is not None
    size = TOKENIZE_SAMPLE if by_tokenize else min(USAGE_SAMPLE, (window or 2 * USAGE_SAMPLE) // 2)
    ratio = token_ratio(found, BUILTIN.count) or 1.0
    ratio, error = ratio if 0.2 < ratio < 5 else 1.0, None
    for attempt in range(CALIBRATION_ROUNDS):
        pieces = await in_thread(partial(cut_pieces, BUILTIN.count, corpus, ratio))
        text = pieces.text(size, salt=attempt)
        if by_tokenize:
            counted = await preflight.tokenize(text)
        else:
            trial = await preflight.with_text(text)
            counted = None if trial is None else trial.tokens - found.short.tokens
        if not counted or not 0.5 < counted / size < 2:
            return pieces, Calibration(ratio, None)
        error = counted / size - 1
        if abs(error) < AGREEMENT / 4 or attempt == CALIBRATION_ROUNDS - 1:
            break
        ratio *= 1 + error
    return pieces, Calibration(ratio, error)
