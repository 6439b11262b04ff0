"""What a chat template puts around messages, learned once so that a turn neither renders nor tokenizes.

Templates treat the first and last messages specially and the middle ones by their neighbours' roles. So every
short conversation is rendered with placeholders, and a long one is a short one with its middle put back.
"""

import contextlib
import itertools
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.load.endpoints.base import ROLES, Joint
from loadgen.workload.prompt.pieces import escape
from loadgen.workload.prompt.template import Refused, Template

HEAD, LONGEST = 2, 6
EVERY_PAIR = "uuuaauauauau"
_SLOT = re.compile(" ?\ue000(\\d+)\ue001")


class RoleLimits(NamedTuple):
    """What a strict chat template demands of the roles."""

    alternate: bool = False
    no_system: bool = False

    def describe(self) -> str | None:
        if not self.alternate:
            return None
        folded = ", and the system message is folded into the first user message" if self.no_system else ""
        return f"the chat template is strict about roles: neighbouring messages of one role are merged{folded}"

    def apply(self, shape: str) -> str:
        shape = shape.replace("s", "u") if self.no_system else shape
        return re.sub(r"(.)\1+", r"\1", shape) if self.alternate else shape


LIMITS = (RoleLimits(), RoleLimits(True), RoleLimits(True, True))
TRIAL_SHAPE = "suuau"


class Overhead(NamedTuple):
    """A template's tokens as measured on a server."""

    base: float = 0.0
    base_with_system: float = 0.0
    per_message: float = 0.0

    def tokens(self, shape: str) -> int:
        return round((self.base_with_system if shape[0] == "s" else self.base) + self.per_message * len(shape))


@dataclass(frozen=True)
class Framing:
    """A template's text around the messages of a conversation of any shape."""

    short: dict[str, list[Joint]]
    middle: dict[str, Joint]  # by the roles on either side

    def joints(self, shape: str) -> list[Joint]:
        """Raises KeyError for a shape that the template refuses."""
        if len(shape) <= LONGEST:
            return self.short[shape]
        skipped = _skipped(shape)
        result = []
        for joint in self.short[shape[:HEAD] + shape[HEAD + skipped :]]:
            if joint.message is None or joint.message < HEAD:
                result.append(joint)
            elif joint.message > HEAD:
                result.append(joint._replace(message=joint.message + skipped))
            else:
                for index in range(HEAD, HEAD + skipped + 1):
                    text, tokens, _, strips = self.middle[shape[index - 1 : index + 1]]
                    result.append(Joint(text, tokens, index, strips))
        return result

    def tokens(self, shape: str) -> int:
        """The sum over `joints`, without making them."""
        if len(shape) <= LONGEST:
            return sum(joint.tokens for joint in self.short[shape])
        stop = HEAD + _skipped(shape)
        ends = sum(joint.tokens for joint in self.short[shape[:HEAD] + shape[stop:]] if joint.message != HEAD)
        return ends + sum([self.middle[shape[index - 1 : index + 1]].tokens for index in range(HEAD, stop + 1)])


def _skipped(shape: str) -> int:
    """How many middle messages to leave out: an even number, which keeps roles alternating."""
    return (len(shape) - LONGEST + 1) // 2 * 2


def conversation(shape: str, contents: list[str]) -> list[dict[str, str]]:
    return [{"role": ROLES[role], "content": text} for role, text in zip(shape, contents, strict=False)]


def role_limits(template: Template, kwargs: Json) -> RoleLimits:
    for limits in LIMITS:
        try:
            template.render(conversation(limits.apply(TRIAL_SHAPE), ["text"] * len(TRIAL_SHAPE)), kwargs)
        except Refused as refusal:
            cause = refusal
        else:
            return limits
    raise InputError(f"{template.place}: refuses even alternating user and assistant messages ({cause})")


def learn(
    template: Template, kwargs: Json, limits: RoleLimits, count: Callable[[str], int], drop_prefix: str = ""
) -> tuple[Framing, bool, bool]:
    """The framing; whether it reproduces long conversations; whether a turn's text is a prefix of the next's."""

    @cache
    def tokens(before: str, text: str, after: str) -> int:
        return count(before + text + after) - count(before) - count(after)

    def render(shape: str) -> list[Joint]:
        slots = [f" \ue000{index}\ue001" for index in range(len(shape))]
        text = template.render(conversation(shape, slots), kwargs).removeprefix(drop_prefix)
        joints, start = [], 0
        for slot in _SLOT.finditer(text):
            between, strips = text[start : slot.start()], slot[0][0] != " "
            size = tokens("value" if start else "", between, "return" if strips else " return")
            joints.append(Joint(escape(between), size, int(slot[1]), strips))
            start = slot.end()
        return [*joints, Joint(escape(text[start:]), tokens("value", text[start:], ""), None, False)]

    short, middle = {}, {}
    for length in range(LONGEST):
        for letters in itertools.product("su", *["ua"] * length):
            if limits.apply(shape := "".join(letters)) != shape:
                continue
            try:
                short[shape] = render(shape)
            except Refused:
                continue
    shape = limits.apply(EVERY_PAIR)
    with contextlib.suppress(Refused):
        inner = (joint for joint in render(shape) if HEAD <= (joint.message or 0) < len(shape) - 3)
        middle = {shape[joint.message - 1 : joint.message + 1]: joint for joint in inner if joint.message}
    framing = Framing(short, middle)
    rng = random.Random(0)
    trials = [limits.apply(first + "".join(rng.choices(["u", "au", "au"], k=9))) for first in ("u", "su") * 4]
    try:
        exact = all(framing.joints(shape) == render(shape) for shape in trials)
        earlier, later = (render(limits.apply(shape)) for shape in ("suau", "suauau"))
    except (KeyError, Refused):
        return framing, False, False
    return framing, exact, earlier[:-1] == later[: len(earlier) - 1]
