"""The launches that a shell script can make, found by following its branches. Nothing in it is run."""

import fnmatch
import re
from collections.abc import Iterator
from typing import cast

from loadgen.errors import InputError
from loadgen.recipes.launch import UNKNOWN, Launch, Role, Setting, engine_of, flags
from loadgen.recipes.shell.expand import Variables, combine, expand, heredoc_text, holds, text_of
from loadgen.recipes.shell.syntax import ASSIGNMENT, MAX_DEPTH, Branches, Command, Function, Node, ShellParser, Word
from loadgen.yamlfile import Document, fold

MAX_PATHS, MAX_STEPS, MAX_WORDS = 64, 400_000, 5000
MAX_CONCURRENCIES = 24
_MATTERS = re.compile(
    r"spec|draft|accept|acc_|mtp|nextn|eagle|override|quant|eval_only|^method$|--method|dtype", re.IGNORECASE
)
_DECLARATIONS = ("export", "local", "declare", "readonly", "typeset")
_ONLY_SHOWS = re.compile(r"echo|printf|write_command|pkill|pgrep|grep|:")
_AGENTIC = re.compile(r"build_replay_cmd|run_agentic|aiperf profile|loadgen (replay|sidecar|profile)")
_FIXED = re.compile(r"run_benchmark_serving|benchmark_serving\.py|bench_serving|vllm bench serve")
_EVALUATES = re.compile(r"run_eval|lm[_-]eval")
_RAW_COMPLETIONS = re.compile(r"/v1/completions|--endpoint-type[ =]completions")
_TEMPLATE = re.compile(r"--(use|apply)[-_]chat[-_]template|--dsv4\b|/v1/chat/completions|--backend[ =]openai-chat")


class TooIntricate(Exception):
    """The script is fine, but cannot be followed."""


class Script:
    def __init__(self, text: str, name: str) -> None:
        self.name = name
        self._nodes = ShellParser(text, name).parse()
        self.commands = list(_commands(self._nodes))
        self._lines = [Setting(" ".join(w.text for w in _words(c)), c.words[0].line) for c in self.commands if c.words]
        self._relevant = self._relevant_names()
        self._functions: dict[str, list[Node]] = {}
        self._found: dict[str, tuple[bool, Role]] = {}
        self._steps, self._exits = 0, True

    def launches(self) -> list[Launch]:
        """For throughput and for accuracy, at each concurrency that the script tells apart."""
        self._follow()
        if not self._found:  # a guard may have refused the defaults, which the job overrides
            self._exits = False
            self._follow()
        agentic, fixed = self._line(_AGENTIC), self._line(_FIXED)
        only_evaluates = bool(self._line(_EVALUATES)) and not (agentic or fixed or self._line(re.compile("EVAL_ONLY")))
        bare = None if self._line(_TEMPLATE) else fixed or self._line(_RAW_COMPLETIONS)
        untemplated = bare and bare._replace(value="the client is not told to use the chat template")
        model = " ".join(line.value for line in self._lines)
        return [
            Launch(
                self.name,
                None,
                [role],
                bool(agentic or not fixed),
                evaluates or only_evaluates,
                untemplated,
                None,
                model,
            )
            for evaluates, role in self._found.values()
        ]

    def _follow(self) -> None:
        for evaluation in ("false", "true") if self._line(re.compile("EVAL_ONLY")) else ("false",):
            for conc in self._concurrencies():
                given = {"EVAL_ONLY": evaluation, "RUN_EVAL": "false"} | ({"CONC": str(conc)} if conc else {})
                self._run(self._nodes, [{name: (Word(value, 0),) for name, value in given.items()}], 0)

    def _line(self, pattern: re.Pattern[str]) -> Setting | None:
        return next(
            (line for line in self._lines if pattern.search(line.value) and not line.value.startswith("echo")), None
        )

    def _concurrencies(self) -> list[int | None]:
        """Tests of CONC in different places are not independent, so it is given values instead of being unknown."""
        tests = [line.value for line in self._lines if re.match(r"(\[|\(\(|test ).*\bCONC\b", line.value)]
        for branches in _walk(self._nodes):
            if isinstance(branches, Branches) and branches.subject and re.search(r"\bCONC\b", branches.subject.text):
                tests += [word.text for patterns, _ in branches.arms for word in cast(list[Word], patterns)]
        edges = {
            int(number) + step for test in tests for number in re.findall(r"\b\d{1,6}\b", test) for step in (-1, 0, 1)
        }
        return [*sorted(edges - {-1, 0})[:MAX_CONCURRENCIES]] or [None]

    def _relevant_names(self) -> set[str]:
        """The variables that speculation or precision can depend on. Paths that agree on them are one path."""
        names, sources = set[str](), dict[str, set[str]]()
        for command in self.commands:
            words = [word.text for word in _words(command)] + (
                command.heredoc.text.splitlines() if command.heredoc else []
            )
            for before, text in zip(["", *words], words, strict=False):
                if _MATTERS.search(text) or (before.startswith("--") and _MATTERS.search(before)):
                    names.update(re.findall(r"\$\{?(\w+)", text))
            for word in command.words:
                if assignment := ASSIGNMENT.match(word.text):
                    texts = [each.text for each in (word, *(word.items or ()))]
                    names.update([assignment[1]] * any(_MATTERS.search(text) or engine_of(texts) for text in texts))
                    sources.setdefault(assignment[1], set()).update(re.findall(r"\$\{?(\w+)", word.text))
        while more := {source for name in names for source in sources.pop(name, ())} - names:
            names |= more
        return names

    def _merge(self, paths: list[Variables]) -> list[Variables]:
        merged: dict[frozenset[object], Variables] = {}
        for path in paths:
            key = frozenset(item for item in path.items() if item[0] in self._relevant or item[0][0] == ">")
            if (other := merged.setdefault(key, path)) is not path:
                for name in [name for name in other.keys() | path.keys() if other.get(name) != path.get(name)]:
                    other[name] = (Word(UNKNOWN, 0),)
                    if name[0] == "?":
                        del other[name]
        if len(merged) > MAX_PATHS:
            raise TooIntricate(f"it has over the limit of {MAX_PATHS} ways to set its speculation")
        return list(merged.values())

    def _run(self, nodes: list[Node], paths: list[Variables], depth: int) -> list[Variables]:
        for index, node in enumerate(nodes if depth < MAX_DEPTH else ()):
            self._steps += len(paths)
            if self._steps > MAX_STEPS:
                raise TooIntricate(f"it takes over the limit of {MAX_STEPS:,} steps to follow")
            skipped: list[Variables] = []
            if node.after != ";":
                start = next(i for i in range(index - 1, -2, -1) if i <= 0 or nodes[i].after == ";")
                passed, failed = self._split(nodes[max(0, start) : index], paths)
                paths, skipped = (passed, failed) if node.after == "&&" else (failed, passed)
            if isinstance(node, Function):
                self._functions[node.name] = node.body
            elif isinstance(node, Branches):
                paths = self._branch(node, paths, depth)
            else:
                paths = [after for path in paths for after in self._command(node, path, depth)]
            paths = self._merge(paths + skipped) if len(paths + skipped) > 1 else paths + skipped
        return paths

    def _split(self, test: list[Node], paths: list[Variables]) -> tuple[list[Variables], list[Variables]]:
        """An undecided test goes both ways, and each path remembers which, for when the same test comes again."""
        passed, failed = [], []
        name = "?" + " ".join(word.text for node in test if isinstance(node, Command) for word in node.words)
        for path in paths:
            result: bool | None = None
            for index, node in enumerate(test):
                own = holds(node, path) if isinstance(node, Command) else None
                result = combine(result, own, node.after == "||") if index and node.after != ";" else own
            result = bool(path[name]) if result is None and name in path else result
            passed += [path] if result else [] if result is False else [path | {name: (Word("", 0),)}]
            failed += [] if result else [path] if result is False else [path | {name: ()}]
        return passed, failed

    def _branch(self, node: Branches, paths: list[Variables], depth: int) -> list[Variables]:
        done: list[Variables] = []
        for test, body in node.arms:
            if node.subject is not None:
                verdicts = [(path, _matches(node.subject, cast(list[Word], test), path)) for path in paths]
                taken = [dict(path) for path, verdict in verdicts if verdict is not False]
                paths = [path for path, verdict in verdicts if not verdict]
            else:
                taken, paths = (paths, []) if test is None else self._split(cast(list[Node], test), paths)
            done += self._run(body, taken, depth + 1) if taken else []
        return done + paths

    def _command(self, command: Command, path: Variables, depth: int) -> list[Variables]:
        words = list(command.words)
        if words and words[0].text in _DECLARATIONS:
            words = [word for word in words if ASSIGNMENT.match(word.text)]
        scope = path if all(ASSIGNMENT.match(word.text) for word in words) else dict(path)
        while words and (words[0].text in ("env", "exec", "nohup", "setsid") or ASSIGNMENT.match(words[0].text)):
            _assign(words.pop(0), scope)
        argv = [each for word in words for each in expand(word, scope)][:MAX_WORDS]
        texts = [word.text for word in argv]
        if not argv or texts[0] == "exit":
            return [] if argv and self._exits else [path]
        if texts[0] == "unset":
            path.update(dict.fromkeys(texts[1:], ()))
        elif texts[0] in self._functions and depth < MAX_DEPTH // 4:
            return self._run(self._functions[texts[0]], [path], depth + 1)
        elif texts[0] == "eval" or (texts[1:2] in (["-c"], ["-lc"]) and texts[0].endswith("sh")):
            return self._evaluate(argv[1:] if texts[0] == "eval" else argv[2:3], scope, depth)
        elif command.heredoc and (target := re.search(r">\s*([^\s>]+)", " ".join(texts))):
            path[f">{target[1]}"] = (Word(heredoc_text(command, scope), command.heredoc.line),)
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
            name: Setting(words[0].text, words[0].line) for name, words in path.items() if words and name[0] not in "?>"
        }
        env |= {m[1]: Setting(w.text[m.end() :], w.line) for w in argv if (m := ASSIGNMENT.match(w.text))}
        for setting in [each for name, each in args.items() if name in ("config", "extra-llm-api-options")]:
            for text, line, _ in path.get(f">{setting.value}", ()):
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


def _matches(subject: Word, patterns: list[Word], variables: Variables) -> bool | None:
    value, texts = text_of(subject.text, variables), [text_of(word.text, variables) for word in patterns]
    if "*" not in texts and UNKNOWN in "".join([value, *texts]):
        return None
    return any(fnmatch.fnmatchcase(value, text) for text in texts)


def _walk(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node, Function):
            yield from _walk(node.body)
        for test, body in node.arms if isinstance(node, Branches) else ():
            yield from _walk([*(each for each in test or () if not isinstance(each, Word)), *body])


def _commands(nodes: list[Node]) -> Iterator[Command]:
    return (node for node in _walk(nodes) if isinstance(node, Command))


def _words(command: Command) -> list[Word]:
    return [each for word in command.words for each in (word, *(word.items or ()))]
