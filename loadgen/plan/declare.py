"""How an option is declared: a dataclass field with its reader, its help and its traits.

Such a field is at once a keyword of a public function, a flag, and a key of `--config`. No other file lists options by
name: it asks `names_with` for those that have a trait.
"""

import enum
from dataclasses import Field, field, fields
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan.values import Reader


class Trait(enum.Flag):
    """What follows from an option, beyond its value."""

    NONE = 0
    WORKLOAD = enum.auto()  # it changes what the server is sent, so two runs that differ in it are not alike
    SAMPLE = enum.auto()  # it decides only which part of a workload is measured
    READING = enum.auto()  # it decides how the traces are read, so the `traces` commands take it
    PREDICTED = enum.auto()  # a run on the virtual clock obeys it, so `predict` takes it
    LOCKED = enum.auto()  # the AgentX rules hold it at its default
    RESUMABLE = enum.auto()  # it may differ when a job is resumed
    PATH = enum.auto()  # it names a file or a folder that must exist
    SECRET = enum.auto()  # it may hold a key, which is never saved
    REPEATS = enum.auto()  # its flag may be given several times, and the values add up
    COMMON = enum.auto()  # most runs need it, so the help opens with it


class Declaration(NamedTuple):
    """All that is said of one option."""

    group: str  # its heading in the help
    read: Reader
    value: str  # what the help calls its value. A switch has none, and brackets mean that it may be left out.
    help: str
    traits: Trait
    needs: tuple[str, ...]  # it means nothing without one of these
    excludes: tuple[str, ...]

    @property
    def takes_bool(self) -> bool:
        """Any other reader would take `False` for a name, or for 0."""
        return self.value in ("", "on|off") or self.value.startswith("[")


def option(
    group: str,
    default: Any,
    read: Reader,
    value: str,
    text: str,
    traits: Trait = Trait.NONE,
    needs: tuple[str, ...] = (),
    excludes: tuple[str, ...] = (),
) -> Any:
    about = {"option": Declaration(group, read, value, text, traits, needs, excludes)}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=about)
    return field(default=default, metadata=about)


def declaration(each: Field[Any]) -> Declaration:
    found: Declaration = each.metadata["option"]
    return found


def declarations(source: type) -> dict[str, Declaration]:
    return {each.name: declaration(each) for each in fields(source)}


def names_with(source: type, traits: Trait) -> tuple[str, ...]:
    """The options that have any of these traits."""
    return tuple(name for name, each in declarations(source).items() if each.traits & traits)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_option(name: str, reader: Reader, value: Any) -> Any:
    try:
        return reader(value)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def read_fields(source: type, options: Json) -> Json:
    """Validates options that are given as text or as Python values. One that is None is left out."""
    declared = declarations(source)
    if unknown := sorted(options.keys() - declared.keys()):
        raise InputError(f"unknown option {unknown[0]!r}")
    for name, value in options.items():
        if isinstance(value, bool) and not declared[name].takes_bool:
            raise InputError(f"{flag(name)}: takes {declared[name].value}, not {value}")
    return {name: read_option(flag(name), declared[name].read, x) for name, x in options.items() if x is not None}


def check_together(source: type, given: Json) -> None:
    """Refuses an option that lacks another which it needs, or that meets one which it excludes."""
    for name, each in declarations(source).items():
        if name in given and each.needs and not given.keys() & each.needs:
            raise InputError(f"{flag(name)} needs {' or '.join(map(flag, each.needs))}")
        if given.get(name) and (other := next(filter(given.get, each.excludes), None)):
            raise InputError(f"{flag(name)} and {flag(other)} exclude each other")


def overridden(source: type, earlier: Json, changes: Json) -> Json:
    """Earlier options with these changes, less those that a change excludes and those that needed them."""
    declared = declarations(source)
    dropped = {other for name in changes for other in declared[name].excludes}
    dropped |= {name for name in earlier if changes.keys() & declared[name].excludes}
    dropped |= {name for name in earlier if declared[name].needs and dropped >= set(declared[name].needs)}
    return {name: value for name, value in earlier.items() if name not in dropped} | changes
