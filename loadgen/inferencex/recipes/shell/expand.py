"""A shell word's value, as far as the script itself decides it."""

import fnmatch
import re

from loadgen.base.errors import InputError
from loadgen.inferencex.recipes.launch import UNKNOWN
from loadgen.inferencex.recipes.shell.syntax import Command, ShellParser, Word, closing

MAX_VALUE_CHARS = 100_000
MAX_TRIMMED_CHARS = 1000
Variables = dict[str, tuple[Word, ...]]
"""A name that is missing may come from the job. An empty tuple is known to be unset."""
_PARAMETER = re.compile(r"(\w+)(\[[@*]\])?(?:(:?[-=?+]|##?|%%?)(.*))?", re.DOTALL)
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!]")
_ONLY_VARIABLE = re.compile(r'"\$\{?(\w+)\}?"')
_ONLY_ARRAY = re.compile(r'"\$\{(\w+)\[@\]\}"|\$\{(\w+)\[@\](?:\+"\$\{\2\[@\]\}")?\}')
_SPLIT = "\0"  # marks where an unquoted value splits into words


def expand(word: Word, variables: Variables) -> list[Word]:
    """The words that it becomes. One that is only a variable keeps the line of its value."""
    if (array := _ONLY_ARRAY.fullmatch(word.text)) and (name := array[1] or array[2]) in variables:
        return list(variables[name])
    if (variable := _ONLY_VARIABLE.fullmatch(word.text)) and variable[1] in variables:
        return list(variables[variable[1]][:1]) or [Word("", word.line)]
    parts = text_of(word.text, variables, split=True).split(_SPLIT)
    if parts == [""] and re.search("['\"]", word.text):  # an empty word stays only if it is quoted
        return [Word("", word.line)]
    return [Word(part, word.line) for part in parts if part]


def text_of(raw: str, variables: Variables, split: bool = False, heredoc: bool = False) -> str:
    """`raw` with its quotes removed and its variables and substitutions filled in."""
    parts, at, quoted = [], 0, heredoc
    try:
        while at < len(raw):
            char, start = raw[at], at
            at += 1
            if char == "\\":
                escaped, at = raw[at : at + 1], at + 1
                parts.append(_unescaped(escaped, quoted))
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


def _unescaped(char: str, quoted: bool) -> str:
    if char == "\n":
        return ""
    if quoted and char not in '$`"\\':
        return f"\\{char}"
    return char


def _parameter(inner: str, variables: Variables) -> str:
    """The value of `${inner}`."""
    if not (found := _PARAMETER.fullmatch(inner)):
        return UNKNOWN
    name, every, how, rest = found.groups()
    values = variables.get(name)
    if values is None:
        value = UNKNOWN
    elif every:
        value = " ".join(word.text for word in values)
    else:
        value = values[0].text if values else ""
    if how is None or how.endswith("?"):
        return value
    if how[-1] in "-=":  # a launcher is judged by its defaults
        return value if values is not None and value else text_of(rest, variables)
    if value == UNKNOWN:
        return UNKNOWN
    if how.endswith("+"):
        return text_of(rest, variables) if value else ""
    if len(value) > MAX_TRIMMED_CHARS:
        return UNKNOWN
    return _trimmed(value, how, text_of(rest, variables))


def _trimmed(value: str, how: str, pattern: str) -> str:
    """`#` removes the shortest matching prefix and `%` the shortest suffix. Doubled, they remove the longest."""
    sizes = range(len(value) + 1)
    if len(how) == 2:
        sizes = sizes[::-1]
    for size in sizes:
        if how[0] == "#":
            removed, kept = value[:size], value[size:]
        else:
            removed, kept = value[len(value) - size :], value[: len(value) - size]
        if fnmatch.fnmatchcase(removed, pattern):
            return kept
    return value


def _substitution(inner: str, variables: Variables) -> str:
    """The value of `$(inner)`. It is known only for printf, echo, and cat of a here-document."""
    if not re.match(r"\s*(printf|echo|cat)\b", inner):
        return UNKNOWN
    try:
        nodes = ShellParser(inner + "\n", "").parse()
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
