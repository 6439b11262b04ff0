"""The canary: questions with known answers, at a ladder of prompt sizes, asked idle and then under load."""

import asyncio
import itertools
import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Literal, NamedTuple

from loadgen.run.preflight.probes import Prober
from loadgen.run.preflight.setup import Setup
from loadgen.workload.prompt.bodies import marker

LADDER = tuple(256 << step for step in range(10))  # up to 131,072 tokens
ANSWER_TOKENS = 48
SAMPLE_CHARS = 80
KEY = "mango7294"
QUESTION = f"\n\nMy name is {KEY}. What is my name?"
"""Even a model of 135M parameters answers this, which it does not if the key is called a pass key."""
IDLE_ASKS = 4
LOST_RUNNING, GARBLED_RUNNING = 6, 3
"""How many answers in a row must lack the key, or be garbled, where the idle server's never did."""
ROUNDS, LONGEST_PAUSE_S = 4, 15.0


class Standard(Enum):
    """What the idle server did every time at one size."""

    KEY = auto()
    WORDS = auto()  # it never garbled, but a weak model cannot be held to the key
    NOTHING = auto()


def garbled(text: str) -> bool:
    """Corrupt logits give signs, or one token over and over; a weak model still gives words."""
    visible = re.sub(r"\s", "", text)
    return sum(map(str.isalnum, visible)) < len(visible) / 2 or (len(visible) > 16 and len(set(visible)) < 6)


def standard_of(answers: list[str]) -> Standard:
    if all(KEY in text for text in answers):
        return Standard.KEY
    return Standard.NOTHING if any(map(garbled, answers)) else Standard.WORDS


def meets(text: str, standard: Standard) -> bool:
    """Batching changes rounding and so, now and then, the wording. Only a lost answer counts."""
    return KEY in text or (standard is Standard.WORDS and not garbled(text))


class CanaryResult(NamedTuple):
    """The verdict on one probe."""

    verdict: Literal["right", "corrupt", "unjudged"]
    size: int
    in_flight: int
    sample: str | None = None  # of a corrupt answer


class Canary:
    """Learns what the idle server answers, then asks again under load."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._standards: dict[int, Standard] = {}
        self._bad_when_idle: list[CanaryResult] = []
        self._asked = 0

    @property
    def found_corrupt(self) -> bool:
        """Whether the idle server that it learned from was wrong, and so is no standard for another."""
        return bool(self._bad_when_idle)

    async def learn(self, prober: Prober) -> None:
        """What the idle server does reliably, up to the first size that it refuses or always garbles."""
        for size in LADDER:
            if size + 2 * ANSWER_TOKENS > (self._setup.window or 2 * size):
                return
            answers = []
            for _ in range(IDLE_ASKS):
                if (text := await self._ask(prober, size, idle=True)) is None:
                    return
                answers.append(text)
            if all(text.strip() and KEY not in text and garbled(text) for text in answers):
                self._bad_when_idle = [CanaryResult("corrupt", size, 0, answers[0][:SAMPLE_CHARS])]
                return
            if (standard := standard_of(answers)) is not Standard.NOTHING:
                self._standards[size] = standard

    async def patrol(
        self, prober: Prober, duration_s: float, in_flight: Callable[[], int], tell: Callable[[CanaryResult], None]
    ) -> None:
        """Until cancelled."""
        for found in self._bad_when_idle:
            tell(found)
        sizes = list(self._standards)
        pause_s = min(LONGEST_PAUSE_S, duration_s / ROUNDS / (2 * len(sizes) or 1))
        for size in itertools.cycle(sizes):
            if size not in sizes:
                continue
            if (result := await self._probe(prober, size, in_flight())) is not None:
                tell(result)
                if result.verdict == "corrupt" and not (sizes := [smaller for smaller in sizes if smaller < size]):
                    return
            await asyncio.sleep(pause_s)

    async def _probe(self, prober: Prober, size: int, in_flight: int) -> CanaryResult | None:
        """None if a request failed."""
        standard, wrong = self._standards[size], list[str]()
        while (text := await self._ask(prober, size)) is not None:
            if meets(text, standard):
                if wrong:  # the idle answers were lucky, and more tries would only wait for an unlucky row
                    self._standards[size] = Standard.WORDS
                return CanaryResult("right" if standard is Standard.KEY and not wrong else "unjudged", size, in_flight)
            wrong.append(text)
            if len(wrong) >= (GARBLED_RUNNING if all(map(garbled, wrong)) else LOST_RUNNING):
                return CanaryResult("corrupt", size, in_flight, wrong[0][:SAMPLE_CHARS])
        return None

    async def _ask(self, prober: Prober, size: int, idle: bool = False) -> str | None:
        """A fresh marker each time, so that the whole prompt is computed."""
        self._asked += 1
        setup = self._setup
        around = setup.bodies.marker_tokens + setup.bodies.frame_tokens("u") + setup.count(QUESTION)
        content = marker(prober.nonce, -1 - self._asked) + setup.bodies.pieces.text(max(0, size - around), size)
        body = setup.prompt_format.body("u", [content + QUESTION], ANSWER_TOKENS, ignore_eos=None, temperature=0)
        reply = await (prober.insist if idle else prober.send)("canary", setup.prompt_format.endpoint, body)
        return None if reply.error else "".join(reply.text)
