"""The launches that a shell script can make, found by following its branches. Nothing in it is run.

A path is one way through the script, held as the variables that it has set so far.
"""

import itertools
import re

from loadgen.base.errors import InputError
from loadgen.base.yamlfile import Document, fold
from loadgen.inferencex.recipes.launch import UNKNOWN, Launch, Role, Setting, engine_of, flags
from loadgen.inferencex.recipes.shell.conditions import case_matches, list_holds
from loadgen.inferencex.recipes.shell.expand import Variables, expand, heredoc_text, text_of
from loadgen.inferencex.recipes.shell.syntax import (
    ASSIGNMENT,
    MAX_DEPTH,
    Case,
    Command,
    Function,
    Group,
    If,
    Node,
    ShellParser,
    Word,
    walk,
)

MAX_PATHS, MAX_STEPS, MAX_WORDS = 64, 400_000, 5000
MAX_CONCURRENCIES = 24
# A path also holds two things that are not variables, under names that no variable can have.
_TEST = "?"  # then the text of an undecided test: set if the path assumed that it holds, unset if that it fails
_FILE = ">"  # then the name of a file: the here-document that was written to it
_MATTERS = re.compile(
    r"spec|draft|accept|acc_|mtp|nextn|eagle|override|quant|eval_only|^method$|--method|dtype|sampling.backend",
    re.IGNORECASE,
)
_DECLARATIONS = ("export", "local", "declare", "readonly", "typeset")
_WRAPPERS = ("env", "exec", "nohup", "setsid")
_REFERENCE = re.compile(r"\$\{?(\w+)")
_EVAL_ONLY = re.compile("EVAL_ONLY")
_ONLY_SHOWS = re.compile(r"echo|printf|write_command|pkill|pgrep|grep|:")
_AGENTIC = re.compile(r"build_replay_cmd|run_agentic|aiperf profile|loadgen (replay|sidecar|profile)")
_FIXED = re.compile(r"run_benchmark_serving|benchmark_serving\.py|bench_serving|vllm bench serve")
_EVALUATES = re.compile(r"run_eval|lm[_-]eval")
_RAW_COMPLETIONS = re.compile(r"/v1/completions|--endpoint-type[ =]completions")
_TEMPLATE = re.compile(r"--(use|apply)[-_]chat[-_]template|--dsv4\b|/v1/chat/completions|--backend[ =]openai-chat")


class TooIntricate(Exception):
    """The script is fine, but cannot be followed."""


class Script:
    """A parsed launcher, which can be followed to the engines that it starts."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._nodes = ShellParser(text, name).parse()
        self.commands = [node for node in walk(self._nodes) if isinstance(node, Command)]
        self._lines = [
            Setting(" ".join(word.text for word in command.words_and_items()), command.words[0].line)
            for command in self.commands
            if command.words
        ]
        self._relevant = _relevant_names(self.commands)
        self._functions: dict[str, list[Node]] = {}
        self._found: dict[str, tuple[bool, Role]] = {}  # whether it is an accuracy run, and the engine's settings
        self._steps = 0
        self._obeys_exit = True

    def launches(self) -> list[Launch]:
        """For throughput and for accuracy, at each concurrency that the script tells apart."""
        self._follow()
        if not self._found:  # a guard may have refused the defaults, which the job overrides
            self._obeys_exit = False
            self._follow()
        agentic, fixed = self._line(_AGENTIC), self._line(_FIXED)
        only_evaluates = bool(self._line(_EVALUATES)) and not (agentic or fixed or self._line(_EVAL_ONLY))
        untemplated = None
        if not self._line(_TEMPLATE) and (client := fixed or self._line(_RAW_COMPLETIONS)):
            untemplated = Setting("the client is not told to use the chat template", client.line)
        model = " ".join(line.value for line in self._lines)
        return [
            Launch(
                file=self.name,
                variant=None,
                roles=[role],
                agentic=bool(agentic or not fixed),
                evaluation=evaluates or only_evaluates,
                untemplated=untemplated,
                model=model,
            )
            for evaluates, role in self._found.values()
        ]

    def _follow(self) -> None:
        evaluations = ("false", "true") if self._line(_EVAL_ONLY) else ("false",)
        for evaluation, conc in itertools.product(evaluations, self._concurrencies()):
            given = {"EVAL_ONLY": evaluation, "RUN_EVAL": "false"}
            if conc is not None:
                given["CONC"] = str(conc)
            self._run(self._nodes, [{name: (Word(value, 0),) for name, value in given.items()}], 0)

    def _line(self, pattern: re.Pattern[str]) -> Setting | None:
        return next(
            (line for line in self._lines if pattern.search(line.value) and not line.value.startswith("echo")), None
        )

    def _concurrencies(self) -> list[int | None]:
        """Tests of CONC in different places are not independent, so it is given values instead of being unknown."""
        tests = [line.value for line in self._lines if re.match(r"(\[|\(\(|test ).*\bCONC\b", line.value)]
        for node in walk(self._nodes):
            if isinstance(node, Case) and re.search(r"\bCONC\b", node.subject.text):
                tests += [word.text for patterns, _ in node.arms for word in patterns]
        edges = {
            int(number) + step for test in tests for number in re.findall(r"\b\d{1,6}\b", test) for step in (-1, 0, 1)
        }
        return [*sorted(edges - {-1, 0})[:MAX_CONCURRENCIES]] or [None]

    def _merge(self, paths: list[Variables]) -> list[Variables]:
        """Paths that agree on all that is relevant become one, in which the rest of their differences are unknown."""
        merged: dict[frozenset[object], Variables] = {}
        for path in paths:
            key = frozenset(item for item in path.items() if item[0] in self._relevant or item[0][0] == _FILE)
            kept = merged.setdefault(key, path)
            if kept is path:
                continue
            for name in [name for name in kept.keys() | path.keys() if kept.get(name) != path.get(name)]:
                if name[0] == _TEST:
                    kept.pop(name, None)
                else:
                    kept[name] = (Word(UNKNOWN, 0),)
        if len(merged) > MAX_PATHS:
            raise TooIntricate(f"it has over the limit of {MAX_PATHS} ways to set its speculation")
        return list(merged.values())

    def _run(self, nodes: list[Node], paths: list[Variables], depth: int) -> list[Variables]:
        """Take every path through the nodes, and give the paths that come out."""
        if depth >= MAX_DEPTH:
            return paths
        chain_start = 0  # of the commands that && and || join to this one
        for index, node in enumerate(nodes):
            self._steps += len(paths)
            if self._steps > MAX_STEPS:
                raise TooIntricate(f"it takes over the limit of {MAX_STEPS:,} steps to follow")
            skipped: list[Variables] = []
            if node.after == "&&":
                paths, skipped = _split(nodes[chain_start:index], paths)
            elif node.after == "||":
                skipped, paths = _split(nodes[chain_start:index], paths)
            else:
                chain_start = index
            paths = self._node(node, paths, depth) + skipped
            if len(paths) > 1:
                paths = self._merge(paths)
        return paths

    def _node(self, node: Node, paths: list[Variables], depth: int) -> list[Variables]:
        if isinstance(node, Command):
            return [after for path in paths for after in self._command(node, path, depth)]
        if isinstance(node, Function):
            self._functions[node.name] = node.body
            return paths
        if isinstance(node, Group):
            return self._body(node.body, paths, depth)
        if isinstance(node, If):
            return self._if(node, paths, depth)
        return self._case(node, paths, depth)

    def _body(self, body: list[Node], paths: list[Variables], depth: int) -> list[Variables]:
        return self._run(body, paths, depth + 1) if paths else []

    def _if(self, node: If, paths: list[Variables], depth: int) -> list[Variables]:
        done: list[Variables] = []
        for test, body in node.arms:
            taken, paths = (paths, []) if test is None else _split(test, paths)
            done += self._body(body, taken, depth)
        return done + paths

    def _case(self, node: Case, paths: list[Variables], depth: int) -> list[Variables]:
        done: list[Variables] = []
        for patterns, body in node.arms:
            verdicts = [(path, case_matches(node.subject, patterns, path)) for path in paths]
            taken = [dict(path) for path, verdict in verdicts if verdict is not False]
            paths = [path for path, verdict in verdicts if verdict is not True]
            done += self._body(body, taken, depth)
        return done + paths

    def _command(self, command: Command, path: Variables, depth: int) -> list[Variables]:
        words = list(command.words)
        if words and words[0].text in _DECLARATIONS:
            words = [word for word in words if ASSIGNMENT.match(word.text)]
        # Assignments that stand before a command hold for that command alone.
        scope = path if all(ASSIGNMENT.match(word.text) for word in words) else dict(path)
        while words and (words[0].text in _WRAPPERS or ASSIGNMENT.match(words[0].text)):
            _assign(words.pop(0), scope)
        argv = [each for word in words for each in expand(word, scope)][:MAX_WORDS]
        texts = [word.text for word in argv]
        if not argv:
            return [path]
        if texts[0] == "exit":
            return [] if self._obeys_exit else [path]
        if texts[0] == "unset":
            path.update(dict.fromkeys(texts[1:], ()))
        elif texts[0] in self._functions and depth < MAX_DEPTH // 4:
            return self._run(self._functions[texts[0]], [path], depth + 1)
        elif texts[0] == "eval":
            return self._evaluate(argv[1:], scope, depth)
        elif texts[0].endswith("sh") and texts[1:2] in (["-c"], ["-lc"]):
            return self._evaluate(argv[2:3], scope, depth)
        elif command.heredoc and (target := re.search(r">\s*([^\s>]+)", " ".join(texts))):
            path[_FILE + target[1]] = (Word(heredoc_text(command, scope), command.heredoc.line),)
        elif not _ONLY_SHOWS.fullmatch(texts[0]) and (engine := engine_of(texts)):
            self._launch(engine, argv, scope)
        return [path]

    def _evaluate(self, argv: list[Word], path: Variables, depth: int) -> list[Variables]:
        try:
            nodes = ShellParser(" ".join(word.text for word in argv), self.name, argv[0].line).parse() if argv else []
        except InputError:
            nodes = []
        return self._run(nodes, [path], depth + MAX_DEPTH // 4)

    def _launch(self, engine: str, argv: list[Word], path: Variables) -> None:
        texts = [word.text for word in argv]
        args = {name: Setting(value, argv[place.stop - 1].line) for name, value, place in flags(texts)}
        env = {
            name: Setting(words[0].text, words[0].line)
            for name, words in path.items()
            if words and name[0] not in (_TEST, _FILE)
        }
        env |= {m[1]: Setting(w.text[m.end() :], w.line) for w in argv if (m := ASSIGNMENT.match(w.text))}
        for setting in [each for name, each in args.items() if name in ("config", "extra-llm-api-options")]:
            for text, line, _ in path.get(f"{_FILE}{setting.value}", ()):
                try:
                    root = Document(text, self.name, line).root
                except InputError:  # a variable that is not known here held part of its structure
                    args["speculative-config"] = Setting(UNKNOWN, line)
                    continue
                args |= {fold(key): Setting(value, root.lines[key]) for key, value in root.items()}
        name = str(args.get("disaggregation-mode", Setting("agg")).value)
        role, evaluates = Role(name, engine, args, env), env.get("EVAL_ONLY", Setting(None)).on
        self._found[repr((evaluates, role))] = evaluates, role


def _assign(word: Word, variables: Variables) -> None:
    if not (found := ASSIGNMENT.match(word.text)):
        return
    before = variables.get(found[1], ()) if found[2] else ()
    if word.items is not None:
        variables[found[1]] = (*before, *(each for item in word.items for each in expand(item, variables)))[:MAX_WORDS]
    else:
        text = "".join(each.text for each in before[:1]) + text_of(word.text[found.end() :], variables)
        variables[found[1]] = (Word(text, word.line),)


def _split(test: list[Node], paths: list[Variables]) -> tuple[list[Variables], list[Variables]]:
    """The paths that pass the test, and those that fail it.

    An undecided test goes both ways, and each path remembers which, for when the same test comes again.
    """
    passed, failed = [], []
    name = _TEST + " ".join(word.text for node in test if isinstance(node, Command) for word in node.words)
    for path in paths:
        result = list_holds(test, path)
        if result is None and name in path:
            result = bool(path[name])
        if result is None:
            passed.append(path | {name: (Word("", 0),)})
            failed.append(path | {name: ()})
        elif result:
            passed.append(path)
        else:
            failed.append(path)
    return passed, failed


def _relevant_names(commands: list[Command]) -> set[str]:
    """The variables that speculation or precision can depend on."""
    names: set[str] = set()
    sources: dict[str, set[str]] = {}  # the variables that each one's assignments read
    for command in commands:
        words = [word.text for word in command.words_and_items()]
        if command.heredoc:
            words += command.heredoc.text.splitlines()
        for before, text in itertools.pairwise(["", *words]):
            if _MATTERS.search(text) or (before.startswith("--") and _MATTERS.search(before)):
                names.update(_REFERENCE.findall(text))
        for word in command.words:
            if assignment := ASSIGNMENT.match(word.text):
                texts = [each.text for each in (word, *(word.items or ()))]
                if engine_of(texts) or any(map(_MATTERS.search, texts)):
                    names.add(assignment[1])
                sources.setdefault(assignment[1], set()).update(_REFERENCE.findall(word.text))
    while more := {source for name in names for source in sources.pop(name, ())} - names:
        names |= more
    return names
