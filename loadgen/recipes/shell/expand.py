"""A shell word's value, as far as the script itself decides it."""

import fnmatch
import operator
import re

from loadgen.errors import InputError
from loadgen.recipes.launch import UNKNOWN
from loadgen.recipes.shell.syntax import Command, ShellParser, Word, closing

MAX_VALUE_CHARS = 100_000
Variables = dict[str, tuple[Word, ...]]
"""A name that is missing may come from the job. An empty tuple is known to be unset."""
_PARAMETER = re.compile(r"(\w+)(\[[@*]\])?(?:(:?[-=?+]|##?|%%?)(.*))?", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!]")
_SPLIT = "\0"
_COMPARISONS = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}
_ARITHMETIC = {"==": "-eq", "!=": "-ne", "<": "-lt", "<=": "-le", ">": "-gt", ">=": "-ge"}


def expand(word: Word, variables: Variables) -> list[Word]:
    """The words that it becomes. One that is only a variable keeps the line of its value."""
    whole = re.fullmatch(r'"\$\{(\w+)\[@\]\}"|\$\{(\w+)\[@\](?:\+"\$\{\2\[@\]\}")?\}|"\$\{?(\w+)\}?"', word.text)
    if whole and (values := variables.get(whole[1] or whole[2] or whole[3])) is not None:
        return list(values) if not whole[3] else list(values[:1]) or [Word("", word.line)]
    parts = text_of(word.text, variables, split=True).split(_SPLIT)
    return [Word(part, word.line) for part in parts if part or (len(parts) == 1 and re.search("['\"]", word.text))]


def text_of(raw: str, variables: Variables, split: bool = False, heredoc: bool = False) -> str:
    parts, at, quoted = [], 0, heredoc
    try:
        while at < len(raw):
            char, start = raw[at], at
            at += 1
            if char == "\\":
                escaped, at = raw[at : at + 1], at + 1
                parts.append("" if escaped == "\n" else "\\" * (quoted and escaped not in '$`"\\') + escaped)
            elif char == '"' and not heredoc:
                quoted = not quoted
            elif char == "`" or (char == "'" and not quoted):
                at = closing(raw, start)
                parts.append(UNKNOWN if char == "`" else raw[start + 1 : at - 1])
            elif char == "$" and ((name := _NAME.match(raw, at)) or raw[at : at + 1] in ("(", "{")):
                at = name.end() if name else closing(raw, at)
                inner = name[0] if name else raw[start + 2 : at - 1]
                value = _substitution(inner, variables) if raw[start + 1] == "(" else _parameter(inner, variables)
                parts.append(re.sub(r"\s+", _SPLIT, value) if split and not quoted else value)
            else:
                parts.append(char)
    except ValueError:
        return UNKNOWN
    return "".join(parts) if sum(map(len, parts)) <= MAX_VALUE_CHARS else UNKNOWN


def _parameter(inner: str, variables: Variables) -> str:
    if not (found := _PARAMETER.fullmatch(inner)):
        return UNKNOWN
    name, every, how, rest = found.groups()
    values = variables.get(name)
    value = UNKNOWN if values is None else " ".join(word.text for word in (values if every else values[:1]))
    if how is None or how.endswith("?"):
        return value
    if how[-1] in "-=":  # a launcher is judged by its defaults
        return value if values is not None and value else text_of(rest, variables)
    if how.endswith("+"):
        return UNKNOWN if value == UNKNOWN else value and text_of(rest, variables)
    if len(value) > 1000 or value == UNKNOWN:
        return UNKNOWN
    pattern, sizes = text_of(rest, variables), range(len(value) + 1)
    for size in reversed(sizes) if len(how) == 2 else sizes:
        cut, kept = (
            (value[:size], value[size:]) if how[0] == "#" else (value[len(value) - size :], value[: len(value) - size])
        )
        if fnmatch.fnmatchcase(cut, pattern):
            return kept
    return value


def _substitution(inner: str, variables: Variables) -> str:
    """Only what merely puts text together: printf, echo, and cat of a here-document."""
    try:
        nodes = ShellParser(inner + "\n", "").parse() if re.match(r"\s*(printf|echo|cat)\b", inner) else []
    except InputError:
        return UNKNOWN
    if len(nodes) != 1 or not isinstance(command := nodes[0], Command):
        return UNKNOWN
    name, *arguments = [each.text for word in command.words for each in expand(word, variables)]
    if name == "cat":
        return UNKNOWN if arguments or not command.heredoc else heredoc_text(command, variables).rstrip("\n")
    if name == "echo" or not arguments:
        return " ".join(arguments)
    values = iter(arguments[1:])
    return re.sub(r"%[-\d.]*[sdfgi]", lambda _: next(values, ""), arguments[0]).replace("\\n", "\n").rstrip("\n")


def heredoc_text(command: Command, variables: Variables) -> str:
    assert command.heredoc is not None
    return command.heredoc.text if command.literal else text_of(command.heredoc.text, variables, heredoc=True)


def holds(command: Command, variables: Variables) -> bool | None:
    """Whether a test succeeds; None if the script does not decide it."""
    raw = [word.text for word in command.words]
    if arithmetic := re.fullmatch(r"\(\(\s*\$?(\w+)\s*([=!<>]=?)\s*(\d+)\s*\)\)", " ".join(raw)):
        raw = ["[", f"${arithmetic[1]}", _ARITHMETIC.get(arithmetic[2], "?"), arithmetic[3], "]"]
    if raw[:1] == ["!"]:
        return _negated(holds(Command(command.words[1:]), variables))
    if not raw or raw[0] not in ("[", "[[", "test"):
        return {"true": True, "false": False}.get(" ".join(raw))
    return _test([text_of(text, variables) for text in (raw[1:] if raw[0] == "test" else raw[1:-1])][:64])


def _test(words: list[str]) -> bool | None:
    for joiners, decisive in (("||", "-o"), True), (("&&", "-a"), False):
        if "(" not in words and (at := next((i for i, word in enumerate(words) if word in joiners and i), None)):
            return combine(_test(words[:at]), _test(words[at + 1 :]), decisive)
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


def combine(left: bool | None, right: bool | None, decisive: bool) -> bool | None:
    """`or` if True decides it, `and` if False does."""
    return decisive if decisive in (left, right) else None if None in (left, right) else not decisive


def _negated(result: bool | None) -> bool | None:
    return None if result is None else not result
