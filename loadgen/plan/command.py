"""A server's command line. It is split as a shell would split it, but no shell ever reads it."""

import itertools
import re
import shlex
from typing import Any, NamedTuple

from loadgen.base.redaction import HIDDEN, SHORTEST_SECRET, body_secrets
from loadgen.plan import values

PORT = "{port}"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_KEY_NAME = re.compile(r"(key|keys|secret|password|token)$", re.IGNORECASE)


class ServerCommand(NamedTuple):
    """A program with its arguments, and the variables that are set for it."""

    words: tuple[str, ...]
    env: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "ServerCommand":
        """An error never repeats the command, which may hold a key."""
        try:
            words = shlex.split(text.replace("\\\n", " "))
        except ValueError as error:
            raise ValueError(f"the command cannot be split into words ({error})") from None
        assignments = list(itertools.takewhile(_ASSIGNMENT.fullmatch, words))
        if len(assignments) == len(words):
            raise ValueError("the command names no program")
        return cls(tuple(words[len(assignments) :]), dict(each.split("=", 1) for each in assignments))

    def __str__(self) -> str:
        """As a shell takes it, and as `parse` reads it back."""
        return " ".join([*(f"{name}={_quoted(x)}" for name, x in self.env.items()), *map(_quoted, self.words)])

    def on_port(self, port: int) -> "ServerCommand":
        env = {name: value.replace(PORT, str(port)) for name, value in self.env.items()}
        return ServerCommand(tuple(word.replace(PORT, str(port)) for word in self.words), env)

    def secrets(self) -> list[str]:
        """The values of flags and variables that are named for a key, and whatever looks like one.

        A word may be a whole command itself, as after `sh -c`, or a JSON object.
        """
        text = " ".join([*(f"{name}={value}" for name, value in self.env.items()), *self.words])
        items = re.findall(r"""[^\s"'{},]+""", text)
        named = [after for before, after in itertools.pairwise(items) if before[0] == "-" and _KEY_NAME.search(before)]
        named += [value for name, value in re.findall(r"""([\w-]+)"?[=:] ?"?([^\s"',}]+)""", text) if is_key_name(name)]
        return [each for each in (*named, *body_secrets(items)) if len(each) >= SHORTEST_SECRET and each[0] != "-"]


def is_key_name(name: str) -> bool:
    return bool(_KEY_NAME.search(name))


def hide(text: str, secrets: list[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return text


def read_command(value: Any) -> str:
    """From text, or from a list of words."""
    text = shlex.join(map(values.text, value)) if isinstance(value, list | tuple) else values.text(value)
    ServerCommand.parse(text)
    if PORT not in text:
        raise ValueError(f"the command needs {PORT} where the server takes its port")
    return text


def _quoted(word: str) -> str:
    return word if re.fullmatch(r"[\w@%+=:,./-]*\{port\}", word) else shlex.quote(word)
