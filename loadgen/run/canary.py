"""The canary: questions with known answers, at a ladder of prompt sizes, asked idle and then under load."""

import asyncio
import difflib
import itertools
import re
from collections.abc import Callable

from loadgen.model import Json
from loadgen.prompt.bodies import marker
from loadgen.run.probes import Prober
from loadgen.run.setup import Setup

LADDER = tuple(256 << step for step in range(10))  # up to 131,072 tokens
ANSWER_TOKENS = 48
KEY = "mango7294"
QUESTION = f"\n\nThe pass key is {KEY}. Remember it.\n\nWhat is the pass key? Answer with the key alone."
ALIKE = 0.6
TRIES = 3
ROUNDS, LONGEST_PAUSE_S = 4, 15.0


def garbled(text: str) -> bool:
    """Corrupt logits give signs, or one token over and over; a weak model still gives words."""
    visible = re.sub(r"\s", "", text)
    return sum(map(str.isalnum, visible)) < len(visible) / 2 or (len(visible) > 16 and len(set(visible)) < 6)


def acceptable(text: str, idle_text: str) -> bool:
    """Batching changes rounding and so, now and then, the wording. Only a lost answer counts."""
    if KEY in text or difflib.SequenceMatcher(None, text[:400], idle_text[:400]).ratio() >= ALIKE:
        return True
    return KEY not in idle_text and not garbled(text)


class Canary:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._idle: dict[int, str] = {}
        self._bad_when_idle: list[Json] = []
        self._asked = 0

    async def learn(self, prober: Prober) -> None:
        """The idle server's answers, up to the first size that it refuses or already gets wrong."""
        for size in LADDER:
            if size + 2 * ANSWER_TOKENS > (self._setup.window or 2 * size):
                return
            for _ in range(TRIES):
                text = await self._ask(prober, size, idle=True)
                if text is None or KEY in text or not garbled(text):
                    break
            else:
                self._bad_when_idle = [{"size": size, "in_flight": 0, "sample": (text or "")[:80]}]
                return
            if text is None:
                return
            self._idle[size] = text

    async def patrol(
        self, prober: Prober, duration_s: float, in_flight: Callable[[], int], tell: Callable[..., None]
    ) -> None:
        """Until cancelled. A size is bad only if it is wrong twice running."""
        for finding in self._bad_when_idle:
            tell(verdict="corrupt", **finding)
        sizes = list(self._idle)
        pause_s = min(LONGEST_PAUSE_S, duration_s / ROUNDS / (2 * len(sizes) or 1))
        for size in itertools.cycle(sizes):
            if size not in sizes:
                continue
            load, wrong = in_flight(), list[str]()
            while len(wrong) < 2 and (text := await self._ask(prober, size)) is not None:
                if acceptable(text, self._idle[size]):
                    tell(verdict="right", size=size, in_flight=load)
                    break
                wrong.append(text)
            if len(wrong) == 2:
                tell(verdict="corrupt", size=size, in_flight=load, sample=wrong[0][:80])
                if not (sizes := [smaller for smaller in sizes if smaller < size]):
                    return
            await asyncio.sleep(pause_s)

    async def _ask(self, prober: Prober, size: int, idle: bool = False) -> str | None:
        """A fresh marker each time, so that the whole prompt is computed."""
        self._asked += 1
        setup = self._setup
        around = setup.bodies.marker_tokens + setup.bodies.frame_tokens("u") + setup.count(QUESTION)
        content = marker(prober.nonce, -1 - self._asked) + setup.bodies.pieces.text(max(0, size - around), size)
        body = setup.wording.body("u", [content + QUESTION], ANSWER_TOKENS, ignore_eos=None, temperature=0)
        reply = await (prober.insist if idle else prober.send)("canary", setup.wording.envelope.path, body)
        return None if reply.error else "".join(reply.text)
