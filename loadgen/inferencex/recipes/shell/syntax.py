"""Enough of the shell's grammar to read a launcher: text in, a tree of commands out. Nothing is run.

tree-sitter-bash 0.25 cannot take its place: it finds syntax errors in valid launchers, at `exec 3<>file`,
`${A:-$((B / (8 / C)))}` and `${A:-{\\"key\\": 1}}` among others. Ignoring its errors would let broken files pass.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.base.errors import InputError

MAX_DEPTH = 48
_OPERATOR = re.compile(r";;&?|;&|&&|\|\||\|&?|;|&(?!>)|\n|\(|\)")
_HEREDOC = re.compile(r"<<(-?)[ \t]*(['\"\\]?)([\w.-]+)['\"]?")
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_PLAIN = re.compile(r"[^\s;&|()<'\"\\$`>]+|[<>]&|&>|<<<|[<>$]")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[[^\]]*\])?(\+?)=")
_NEGATED_GROUP = re.compile(r"![ \t]+(\((?!\()|\{\s)")
_CASE_ARM_ENDS = (";;", ";&", ";;&")
_CLOSERS = {"'": "'", '"': '"', "`": "`", "(": ")", "{": "}"}


class Word(NamedTuple):
    """One word of a script, with the line that it starts on."""

    text: str  # as written
    line: int
    items: "tuple[Word, ...] | None" = None  # of NAME=( ... )


@dataclass
class Command:
    """A simple command: assignments, arguments and redirections, all as words."""

    words: list[Word]
    after: str = ";"  # or && or ||: how it follows the command before
    heredoc: Word | None = None
    literal: bool = False  # the here-document is not expanded

    def words_and_items(self) -> list[Word]:
        """Its words, each array assignment followed by its items."""
        return [each for word in self.words for each in (word, *(word.items or ()))]


@dataclass
class Group:
    """Commands in braces or parentheses, or the body of a loop, which is read as one pass."""

    body: "list[Node]"
    after: str = ";"


@dataclass
class If:
    """An `if` statement."""

    arms: "list[tuple[list[Node] | None, list[Node]]]"  # a test and a body; `else` has no test
    after: str = ";"


@dataclass
class Case:
    """A `case` statement."""

    subject: Word
    arms: "list[tuple[list[Word], list[Node]]]"  # patterns and a body
    after: str = ";"


@dataclass
class Function:
    """A function's definition."""

    name: str
    body: "list[Node]"
    after: str = ";"


Node = Command | Group | If | Case | Function


def walk(nodes: list[Node]) -> Iterator[Node]:
    """Every node of the tree, in the order of the text."""
    for node in nodes:
        yield node
        if isinstance(node, Function | Group):
            yield from walk(node.body)
        elif isinstance(node, If):
            for test, body in node.arms:
                yield from walk([*(test or ()), *body])
        elif isinstance(node, Case):
            for _, body in node.arms:
                yield from walk(body)


def closing(text: str, at: int, depth: int = 0) -> int:
    """Just past the end of the quote or bracket that opens at `at`. Raises ValueError."""
    opener, start = text[at], at
    if depth > MAX_DEPTH:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH}")
    at += 1
    while at < len(text):
        char = text[at]
        if char == _CLOSERS[opener]:
            return at + 1
        if opener == "'":
            escapes = char == "\\" and text[start - 1 : start] == "$"  # only $'...' has escapes
            at += 2 if escapes else 1
        elif char == "\\":
            at += 2
        elif char == "$" and text[at + 1 : at + 2] in ("(", "{"):
            at = closing(text, at + 1, depth + 1)
        elif opener == "(" and char == "#" and text[at - 1].isspace():
            at = (text + "\n").index("\n", at)
        elif (
            opener == "("
            and (heredoc := _HEREDOC.match(text, at))
            and not heredoc[3].isdecimal()
            and text[at - 1] != "<"
        ):
            end = re.compile(rf"^\t*{re.escape(heredoc[3])}$", re.MULTILINE).search(text, at)
            at = end.end() if end else at + 2
        elif (opener in "({" and char in "'\"`") or char == opener == "(":
            at = closing(text, at, depth + 1)
        else:
            at += 1
    raise ValueError(f"{opener} is never closed")


class ShellParser:
    """A recursive-descent parser of one script. `parse` raises InputError with the name and the line."""

    def __init__(self, text: str, name: str, line: int = 1) -> None:
        self._text, self._name, self._line = text, name, line
        self._at = self._depth = 0
        self._heredocs: list[tuple[Command, str]] = []

    def parse(self) -> list[Node]:
        try:
            return self._list()
        except ValueError as error:
            raise InputError(f"{self._name}: line {self._line}: {error}") from None

    def _move(self, to: int) -> None:
        text, self._at = self._text[self._at : to], to
        self._line += text.count("\n")

    def _peek(self) -> str:
        """The next operator or word; empty at the end."""
        text = self._text
        self._move(_BLANK.match(text, self._at).end())  # type: ignore[union-attr]
        at = self._at
        if text.startswith("((", at):
            return text[at : closing(text, at)]
        if operator := _OPERATOR.match(text, at):
            return operator[0]
        while at < len(text) and text[at] not in " \t\n":
            if (text[at] in "$<>" and text[at + 1 : at + 2] == "(") or text.startswith("${", at):
                at = closing(text, at + 1)
            elif text[at] in "'\"`":
                at = closing(text, at)
            elif text[at] == "\\":
                at += 2
            elif text[at].isspace():  # only spaces, tabs and newlines part words
                at += 1
            elif (at > self._at and _HEREDOC.match(text, at)) or not (plain := _PLAIN.match(text, at)):
                break
            else:
                at = plain.end()
        return text[self._at : at]

    def _take(self) -> Word:
        """Consume the next token. After a newline, also consume the here-documents that its line opened."""
        token = self._peek()
        word = Word(token, self._line)
        self._move(self._at + len(token))
        while token == "\n" and self._heredocs:
            command, tag = self._heredocs.pop(0)
            end = re.compile(rf"^\t*{re.escape(tag)}[ \t]*$", re.MULTILINE).search(self._text, self._at)
            if end is None:
                raise ValueError(f"the here-document {tag} never ends")
            command.heredoc = Word(self._text[self._at : end.start()], self._line)
            self._move(min(len(self._text), end.end() + 1))
        return word

    def _until(self, *ends: str) -> list[Word]:
        """The words before one of `ends`, which is consumed too."""
        words = []
        while (word := self._take()).text not in ends:
            if not word.text:
                raise ValueError(f"the file ends before {ends[0].strip() or 'the line does'}")
            if word.text != "\n":
                words.append(word)
        return words

    def _list(self, *ends: str) -> list[Node]:
        """The commands before one of `ends`, which is not consumed."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"nested deeper than the limit of {MAX_DEPTH}")
        nodes: list[Node] = []
        after = ";"
        while (token := self._peek()) and token not in ends:
            if token in ("\n", ";", "&", "|", "|&", "&&", "||"):
                self._take()
                if token in ("&&", "||"):
                    after = token
            else:
                nodes.append(self._node(token))
                nodes[-1].after, after = after, ";"
        if ends and not token:
            raise ValueError(f"the file ends before {ends[-1]}")
        self._depth -= 1
        return nodes

    def _block(self, end: str) -> list[Node]:
        nodes = self._list(end)
        self._take()
        return nodes

    def _node(self, token: str) -> Node:
        if token == "!" and _NEGATED_GROUP.match(self._text, self._at):
            self._take()
            token = self._peek()
        if token not in ("if", "case", "for", "while", "until", "{", "("):
            return self._command()
        self._take()
        if token == "case":
            return self._case()
        if token in ("{", "("):
            return Group(self._block(_CLOSERS[token]))
        if token == "if":
            return self._if()
        self._until("do")
        return Group(self._block("done"))

    def _if(self) -> If:
        result, token = If([]), "if"
        while token != "fi":
            test = None if token == "else" else self._block("then")
            result.arms.append((test, self._list("elif", "else", "fi")))
            token = self._take().text
        return result

    def _case(self) -> Case:
        result = Case(self._take(), [])
        self._until("in")
        while (token := self._peek()) != "esac":
            if token in ("\n", *_CASE_ARM_ENDS):
                self._take()
            else:
                patterns = [word for word in self._until(")") if word.text not in ("(", "|")]
                result.arms.append((patterns, self._list(*_CASE_ARM_ENDS, "esac")))
        self._take()
        return result

    def _command(self) -> Node:
        command = Command([])
        while (token := self._peek()) and not _OPERATOR.fullmatch(token):
            if heredoc := _HEREDOC.match(self._text, self._at):
                self._move(heredoc.end())
                self._heredocs.append((command, heredoc[3]))
                command.literal = bool(heredoc[2])
                continue
            word = self._take()
            if ASSIGNMENT.fullmatch(token) and self._text.startswith("(", self._at):
                self._move(self._at + 1)
                word = word._replace(items=tuple(self._until(")")))
            command.words.append(word)
            if token == "[[":
                command.words += [*self._until("]]"), Word("]]", word.line)]
            if len(command.words) == 2 and command.words[0].text == "function":
                return self._function(token)
        if token == "(" and len(command.words) == 1:
            return self._function(command.words[0].text)
        if token and not command.words and not self._heredocs:
            raise ValueError(f"unexpected {token.strip() or 'end of line'}")
        return command

    def _function(self, name: str) -> Function:
        if self._peek() == "(":
            self._until(")")
        while self._peek() == "\n":
            self._take()
        if (token := self._peek()) not in ("{", "("):
            raise ValueError(f"the function {name} has no body")
        return Function(name, [self._node(token)])
