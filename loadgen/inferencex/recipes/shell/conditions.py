"""Whether a script's test succeeds. None means that the script alone does not decide it."""

import fnmatch
import operator
import re

from loadgen.inferencex.recipes.launch import UNKNOWN
from loadgen.inferencex.recipes.shell.expand import Variables, text_of
from loadgen.inferencex.recipes.shell.syntax import Command, Node, Word

MAX_TEST_WORDS = 64
_COMPARISONS = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}
_ARITHMETIC = {"==": "-eq", "!=": "-ne", "<": "-lt", "<=": "-le", ">": "-gt", ">=": "-ge"}


def list_holds(nodes: list[Node], variables: Variables) -> bool | None:
    """Of commands joined by `;`, `&&` and `||`."""
    result: bool | None = None
    for index, node in enumerate(nodes):
        own = _holds(node, variables) if isinstance(node, Command) else None
        if index == 0 or node.after == ";":
            result = own
        elif node.after == "||":
            result = _either(result, own)
        else:
            result = _both(result, own)
    return result


def case_matches(subject: Word, patterns: list[Word], variables: Variables) -> bool | None:
    value, texts = text_of(subject.text, variables), [text_of(word.text, variables) for word in patterns]
    if "*" not in texts and UNKNOWN in "".join([value, *texts]):
        return None
    return any(fnmatch.fnmatchcase(value, text) for text in texts)


def _holds(command: Command, variables: Variables) -> bool | None:
    raw = [word.text for word in command.words]
    if arithmetic := re.fullmatch(r"\(\(\s*\$?(\w+)\s*([=!<>]=?)\s*(\d+)\s*\)\)", " ".join(raw)):
        raw = ["[", f"${arithmetic[1]}", _ARITHMETIC.get(arithmetic[2], "?"), arithmetic[3], "]"]
    if raw[:1] == ["!"]:
        return _negated(_holds(Command(command.words[1:]), variables))
    if not raw or raw[0] not in ("[", "[[", "test"):
        return {"true": True, "false": False}.get(" ".join(raw))
    operands = raw[1:] if raw[0] == "test" else raw[1:-1]
    return _test([text_of(text, variables) for text in operands[:MAX_TEST_WORDS]])


def _test(words: list[str]) -> bool | None:
    for joiners, combine in (("||", "-o"), _either), (("&&", "-a"), _both):
        if "(" not in words and (at := next((i for i, word in enumerate(words) if word in joiners and i), None)):
            return combine(_test(words[:at]), _test(words[at + 1 :]))
    if words[:1] == ["!"]:
        return _negated(_test(words[1:]))
    if any(UNKNOWN in word for word in words):
        return None
    if len(words) == 2 and words[0] in ("-n", "-z"):
        return bool(words[1]) == (words[0] == "-n")
    if len(words) == 3 and words[1] in ("=", "==", "!="):
        return fnmatch.fnmatchcase(words[0], words[2]) != (words[1] == "!=")
    if len(words) == 3 and words[1] in _COMPARISONS and all(re.fullmatch(r"-?\d{1,18}", word) for word in words[::2]):
        return bool(_COMPARISONS[words[1]](int(words[0]), int(words[2])))
    return None


def _either(left: bool | None, right: bool | None) -> bool | None:
    if left or right:
        return True
    return None if None in (left, right) else False


def _both(left: bool | None, right: bool | None) -> bool | None:
    return _negated(_either(_negated(left), _negated(right)))


def _negated(result: bool | None) -> bool | None:
    return None if result is None else not result
