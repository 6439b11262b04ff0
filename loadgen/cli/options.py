"""Flags from dataclass fields, and errors in one line."""

import argparse
import copy
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import orjson

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan import values
from loadgen.plan.declare import Trait, declaration, flag, read_fields, read_option
from loadgen.plan.options import Plan
from loadgen.plan.values import Reader

T = TypeVar("T")


class _StoreLast(argparse.Action):
    """Stores a flag's value, and says so when that replaces another."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, name: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (self.default, value) and name:
            Console().say(f"warning: {name} is given more than once, and only the last counts")
        setattr(namespace, self.dest, value)


class _HelpAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any) -> None:
        print(argparse.ArgumentParser.format_help(parser), end="")
        parser.exit()


class Parser(argparse.ArgumentParser):
    """A command's flags. A wrong one raises InputError."""

    def __init__(self, command: str, about: str, *examples: str, operands: str = "") -> None:
        super().__init__(
            prog=f"loadgen {command}",
            usage=f"%(prog)s {operands}".rstrip() + " [options]",
            description=about,
            epilog="example:\n" + "\n".join(f"  {example}" for example in examples),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # an abbreviation would break when a flag is added
        )
        self.register("action", None, _StoreLast)
        self.states_defaults = True  # in the help of the flags that `add_fields` makes
        self._groups: dict[str, Any] = {"common": self.add_argument_group("common")}  # not shown while empty
        self._readers: dict[str, Reader] = {}
        self._rare: list[Any] = []  # the groups that only --help-all shows
        self._help_all = self.add_argument(
            "--help-all", action=_HelpAll, nargs=0, help=argparse.SUPPRESS, default=argparse.SUPPRESS
        )

    def add_rare_group(self, title: str) -> Any:
        self._help_all.help = "show the less common options too"
        self._rare.append(self.add_argument_group(title))
        return self._rare[-1]

    def format_help(self) -> str:
        shown = copy.copy(self)
        shown._action_groups = [group for group in self._action_groups if group not in self._rare]
        return argparse.ArgumentParser.format_help(shown)

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):  # the values may hold a key
            word = message.removeprefix("unrecognized arguments: ").partition(" ")[0].partition("=")[0]
            message = (
                f"unknown argument {word}" if word.startswith("-") else "a value follows no flag; is a quote missing?"
            )
        raise InputError(f"{message} (see {self.prog} --help)")

    def add_fields(self, source: type, only: Collection[str] | None = None, **helps: str | None) -> None:
        """A keyword rewords a flag's help; None leaves the flag out."""
        for each in fields(source):
            if (only is not None and each.name not in only) or helps.get(each.name, "") is None:
                continue
            about = declaration(each)
            self._readers[each.name] = about.read
            group = "common" if only is None and Trait.COMMON in about.traits else about.group
            if group not in self._groups:
                is_rare = source is Plan and only is None
                self._groups[group] = self.add_rare_group(group) if is_rare else self.add_argument_group(group)
            how: Json = {"action": "append" if Trait.REPEATS in about.traits else None, "metavar": about.value}
            if about.value.startswith("["):  # the value may be left out
                how |= {"nargs": "?", "const": "true", "metavar": about.value.strip("[]")}
            usual = _help(each) if self.states_defaults else about.help.partition(" (default")[0]
            text = (helps.get(each.name) or usual).replace("%", "%%")
            switch = {"action": "store_const", "const": True}
            self._groups[group].add_argument(flag(each.name), help=text, **(how if about.value else switch))

    def parse_with_config(self, argv: list[str]) -> argparse.Namespace:
        """Adds `--config`, whose options stand wherever no flag is given."""
        text = (
            "take options from a YAML or JSON file with the flags as keys, or repeat a run folder; a flag overrides it"
        )
        self._groups["common"].add_argument("--config", type=Path, metavar="FILE|RUN", help=text)
        arguments = self.parse_args(argv)
        if arguments.config is None:
            return arguments
        from loadgen.jobs.config import STORED_COMMAND, read_config

        config, known = read_config(arguments.config), vars(arguments)
        if config.started_server and "serve" in known and not (known["serve"] or known.get("url")):
            raise InputError(f"{arguments.config}: {STORED_COMMAND}")
        for name, other in ("url", "serve"), ("serve", "url"):  # A flag for the server overrides either key.
            if known.get(name):
                config.options.pop(other, None)
        lost = [text for text in config.lost if known.get(text.split()[0][2:].replace("-", "_")) is None]
        for name, value in config.options.items():
            place = config.places.get(name, str(arguments.config))
            if name not in known and not config.places:
                lost.append(f"{flag(name)} is left out, since `{self.prog}` has no such option")
            elif name not in known or name == "config":
                raise InputError(f"{place}: `{self.prog}` has no option {name!r}")
            elif value is not None and not known[name]:
                known[name] = self._checked(name, value, known[name] is False, place)
        for text in lost:
            Console().say(f"warning: {arguments.config}: {text}")
        return arguments

    def _checked(self, name: str, value: Any, is_switch: bool, place: str) -> Any:
        """A field's value is read again with the others. Reading it here too lets an error name its line."""
        where = f"{place}: {flag(name)}"
        if name not in self._readers:
            if is_switch:
                return read_option(where, values.switch, value)
            return getattr(self.parse_args([f"{flag(name)}={read_option(where, values.text, value)}"]), name)
        reader = self._readers[name]
        read_option(where, values.listed(reader) if name == "conc" else reader, value)
        return value


def _help(each: Field[Any]) -> str:
    text = declaration(each).help
    if "default" in text or type(each.default) not in (int, float, str) or not each.default:
        return text
    shown = f"{each.default:g}" if isinstance(each.default, float) else each.default
    return f"{text} (default: {shown})"


def given(arguments: argparse.Namespace, source: type) -> Json:
    """The flags of these fields that were used, as text."""
    found = {each.name: getattr(arguments, each.name, None) for each in fields(source)}
    return {name: value for name, value in found.items() if value is not None}


def build(arguments: argparse.Namespace, source: Callable[..., T]) -> T:
    assert isinstance(source, type)
    result: T = source(**read_fields(source, given(arguments, source)))
    return result


def dispatch(
    command: str, about: str, actions: Mapping[str, Callable[[list[str]], int]], argv: list[str], example: str
) -> int:
    """Each action's docstring is its line in the help."""
    if argv and argv[0] in actions:
        return actions[argv[0]](argv[1:])
    if argv[:1] not in (["-h"], ["--help"]):
        raise InputError(f"`loadgen {command}` needs one of: {', '.join(actions)}")
    lines = "\n".join(f"  {name:<9}{action.__doc__}" for name, action in actions.items())
    print(f"usage: loadgen {command} ACTION [options]\n\n{about}\n\n{lines}\n\nexample:\n  {example}")
    return 0


def print_json(data: object, indent: bool = True) -> None:
    sys.stdout.write(
        orjson.dumps(data, option=orjson.OPT_NON_STR_KEYS | (orjson.OPT_INDENT_2 if indent else 0)).decode() + "\n"
    )
