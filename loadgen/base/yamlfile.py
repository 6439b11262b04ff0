"""YAML read as plain data that remembers its lines, within limits, and with repeated keys noticed."""

from pathlib import Path
from typing import Any

import yaml

from loadgen.base.errors import InputError
from loadgen.base.files import MB, plain, read_text

MAX_BYTES = 4 * MB
MAX_DEPTH = 64
MAX_NODES = 200_000  # with every alias written out
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Map(dict[Any, Any]):
    """A YAML mapping that knows each key's line, and finds a key however it is spelled (see `fold`)."""

    def __init__(self, *items: Any) -> None:
        super().__init__(*items)
        self.lines: dict[Any, int] = dict(getattr(items[0], "lines", {})) if items else {}

    def put(self, key: Any, value: Any, line: int) -> None:
        self[key], self.lines[key] = value, line

    def key(self, name: str) -> Any:
        """The key as this file spells it, or else `name`."""
        return next((key for key in self if fold(key) == fold(name)), name)

    def find(self, *path: str) -> Any:
        """The value at a path of keys, or None."""
        value = self.get(self.key(path[0]))
        if len(path) == 1:
            return value
        return value.find(*path[1:]) if isinstance(value, Map) else None

    def child(self, *path: str) -> "Map":
        """The mapping at a path of keys, or an empty one."""
        found = self.find(*path)
        return found if isinstance(found, Map) else Map()

    def line(self, *path: str) -> int:
        """The line of the path's deepest key that exists, or 0."""
        deeper = self.child(path[0]).line(*path[1:]) if len(path) > 1 else 0
        return deeper or self.lines.get(self.key(path[0]), 0)


def fold(name: object) -> str:
    """A key or a flag in one spelling: `--Max_Len` becomes `max-len`."""
    return str(name).strip().lstrip("-").lower().replace("_", "-")


class Document:
    """One parsed YAML file: its root mapping, and the keys that it repeats."""

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self.name, self._first_line = name, first_line
        self.repeats: list[tuple[int, str]] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # each one's value, count of nodes and height
        self._nodes = self._deepest = 0
        self._scalars = yaml.SafeLoader("")
        self._events = yaml.parse(text, _LOADER)
        try:
            roots = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f"line {mark.line + first_line}: " if mark else ""
            raise InputError(
                f"{name}: {where}not valid YAML ({plain(getattr(error, 'problem', error), 120)})"
            ) from None
        roots = [root for root in roots if root is not None]
        if not roots:
            raise InputError(f"{name}: is empty")
        if len(roots) > 1 or not isinstance(roots[0], Map):
            raise InputError(f"{name}: line {first_line}: expected one YAML mapping")
        self.root: Map = roots[0]

    def refuse_repeats(self) -> "Document":
        if self.repeats:
            line, key = self.repeats[0]
            raise InputError(f"{self.name}: line {line}: the key {key!r} is repeated")
        return self

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line

    def _fail(self, event: Any, cause: str) -> InputError:
        return InputError(f"{self.name}: line {self._line(event)}: {cause}")

    def _grow(self, event: Any, nodes: int, depth: int) -> None:
        """Count nodes and depth against the limits."""
        self._nodes, self._deepest = self._nodes + nodes, max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._fail(event, f"nested deeper than the limit of {MAX_DEPTH}")
        if self._nodes > MAX_NODES:
            raise self._fail(event, f"over the limit of {MAX_NODES:,} values, counting each use of an alias")

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fail(event, f"the alias *{event.anchor} has no finished anchor before it")
            value, nodes, height = self._anchors[event.anchor]
            self._grow(event, nodes, depth + height)
            return value
        before, deepest, self._deepest = self._nodes, self._deepest, 0
        self._grow(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._node(item, depth + 1))
        else:
            value = self._mapping(depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _scalar(self, event: Any) -> Any:
        tag = event.tag or self._scalars.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
        if tag.rpartition(":")[2] not in ("int", "float", "bool", "null") or ":" in event.value:  # 4:00:00 is a time
            return event.value
        try:
            return self._scalars.construct_object(yaml.ScalarNode(tag, event.value))
        except (ValueError, KeyError, IndexError):
            raise self._fail(event, f"{event.value!r:.40} cannot be read as {tag.rpartition(':')[2]}") from None

    def _mapping(self, depth: int) -> Map:
        own, inherited = Map(), Map()
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, value = self._node(event, depth + 1), self._node(next(self._events), depth + 1)
            if isinstance(key, list | Map):
                raise self._fail(event, "a key must be plain text")
            if key == "<<":
                for source in reversed(value if isinstance(value, list) else [value]):
                    if not isinstance(source, Map):
                        raise self._fail(event, "<< must name a mapping")
                    inherited.update(source)
                    inherited.lines.update(source.lines)
                continue
            if key in own:
                self.repeats.append((self._line(event), str(key)))
            own.put(key, value, self._line(event))
        inherited.update(own)
        inherited.lines.update(own.lines)
        return inherited


def read_yaml(path: Path) -> Document:
    return Document(read_text(path, MAX_BYTES), str(path))


def bare(value: Any) -> Any:
    """The value with plain dicts in place of Maps."""
    if isinstance(value, dict):
        return {key: bare(item) for key, item in value.items()}
    return list(map(bare, value)) if isinstance(value, list) else value


def dump(value: Any) -> str:
    return yaml.safe_dump(bare(value), sort_keys=False, allow_unicode=True, width=1 << 20)
