"""Golden acceptance-length curves: our files, and InferenceX's. Nothing is guessed or interpolated."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, Literal, TypedDict

from loadgen.base.errors import InputError
from loadgen.base.files import bundled
from loadgen.base.model import Json
from loadgen.base.yamlfile import Map, bare, fold, read_yaml
from loadgen.golden.verify import Point
from loadgen.plan import values

FORMAT = 1
SUFFIXES = (".yaml", ".yml")
RESERVED = ("collection", "source-run")
CONDITIONS: Final = ("method", "draft_family", "draft_sample", "verify")
IDENTITIES, SELECT = "identities.yaml", "select.json"


class CurveSelector(TypedDict, total=False):
    """Which launches use a curve. A condition that is left out holds for all."""

    model_prefixes: list[str]
    method: str
    draft_family: str
    draft_sample: str
    verify: str


@dataclass(frozen=True)
class Curve:
    """The golden acceptance lengths of one model and one way of drafting."""

    name: str
    model: str
    points: dict[str, dict[int, float]]  # by thinking mode, then K
    provisional: bool = True
    select: CurveSelector = field(default_factory=lambda: CurveSelector())
    about: Json = field(default_factory=dict)  # the rest of the file

    @property
    def names(self) -> list[str]:
        return [self.name, *self.about.get("aliases", [])]

    @property
    def status(self) -> Literal["provisional", "retired", "published"]:
        if self.provisional:
            return "provisional"
        return "retired" if self.about.get("retired") else "published"

    @property
    def draft_model(self) -> str | None:
        draft: str | None = self.about.get("conditions", {}).get("draft_model")
        return draft

    @property
    def draft_sample(self) -> str | None:
        sample: str | None = self.select.get("draft_sample", self.about.get("conditions", {}).get("draft_sample"))
        return sample

    def point(self, thinking: str | None, k: int | None) -> Point:
        if thinking not in self.points:
            cause = f"is not measured with thinking {thinking}" if thinking else "needs --thinking"
            raise InputError(f"{self.name} {cause}; the choices are: {', '.join(self.points)}")
        if k not in self.points[thinking]:
            cause = f"has no K={k} with thinking {thinking}" if k else "needs --k"
            raise InputError(f"{self.name} {cause}; the choices are: {', '.join(map(str, self.points[thinking]))}")
        return Point(self.name, thinking, k, self.points[thinking][k], self.provisional)


def load_curves(folder: str | None = None) -> list[Curve]:
    """The bundled curves. One in `folder` replaces the bundled one of its name."""
    curves = {curve.name: curve for curve in map(read_curve, sorted(bundled("golden_al").glob("*.yaml")))}
    if folder is None:
        return list(curves.values())
    if not Path(folder).is_dir():
        raise InputError(f"--golden-dir {folder}: not a folder")
    selectors = _listed_selectors(Path(folder))
    paths = [p for p in sorted(Path(folder).iterdir()) if p.suffix.lower() in SUFFIXES and p.name[0] not in ".~"]
    for path in paths:
        document = read_yaml(path)
        if not (document.root.find("acceptance_length") or any(map(_has_modes, document.root.values()))):
            continue  # some other file beside them
        curve = read_curve(path)
        known = next((each for each in curves.values() if fold(curve.name) in map(fold, each.names)), None)
        if known is not None:
            del curves[known.name]
            about = known.about | curve.about | {"aliases": known.names}
            provisional = curve.provisional and (known.provisional or known.points != curve.points)
            curve = replace(curve, select=curve.select or known.select, about=about, provisional=provisional)
        curves[curve.name] = replace(curve, select=selectors.get(curve.name, curve.select))
    return list(curves.values())


def find_curve(curves: list[Curve], name: str) -> Curve:
    if name.lower().endswith(SUFFIXES) and Path(name).is_file():
        return read_curve(Path(name))
    wanted = fold(Path(name).stem if name.lower().endswith(SUFFIXES) else name)
    if exact := [curve for curve in curves if wanted in map(fold, curve.names)]:
        return exact[0]
    near = [curve for curve in curves if wanted in fold(f"{curve.name} {curve.model}")]
    cause = "is ambiguous" if len(near) > 1 else "is not a curve"
    raise InputError(f"{name!r} {cause}; the choices are: {', '.join(curve.name for curve in near or curves)}")


def read_curve(path: Path) -> Curve:
    root = read_yaml(path).refuse_repeats().root
    if (version := root.find("format")) is None:
        return _read_inferencex_curve(path, root)
    if str(version) != str(FORMAT):
        raise InputError(f"{path}: line {root.line('format')}: format {version!r} is not {FORMAT}; upgrade loadgen")
    about = {fold(key).replace("-", "_"): bare(value) for key, value in root.items()}
    for key, kind in ("aliases", list), ("conditions", dict), ("source", dict), ("measured", dict):
        if not isinstance(about.get(key, kind()), kind):
            expected = "list" if kind is list else "mapping"
            raise InputError(f"{path}: line {root.line(key)}: '{key}' must be a {expected}")
    points = _points(path, root.child("acceptance_length"), root.line("acceptance_length") or 1)
    provisional = about.get("provisional", True) is not False
    return Curve(
        path.stem, str(about.get("model", path.stem)), points, provisional, _selector(root.child("select")), about
    )


def _read_inferencex_curve(path: Path, root: Map) -> Curve:
    models = [key for key in root if fold(key) not in RESERVED]
    if len(models) != 1 or not _has_modes(root[models[0]]):
        raise InputError(f"{path}: line 1: not a curve: expected one model, with thinking_on or thinking_off")
    about = {"source": {"file": str(path), "run": root.find("source_run")}}
    return Curve(path.stem, str(models[0]), _points(path, root[models[0]], root.lines[models[0]]), about=about)


def _has_modes(value: Any) -> bool:
    return isinstance(value, Map) and any(fold(key).startswith("thinking-o") for key in value)


def _points(path: Path, modes: Map, line: int) -> dict[str, dict[int, float]]:
    points: dict[str, dict[int, float]] = {}
    try:
        for mode, lengths in modes.items():
            line = modes.lines[mode]
            if not isinstance(lengths, Map):
                raise ValueError(f"{mode} must map each K to its acceptance length")
            by_k = points[values.thinking(fold(mode).removeprefix("thinking-"))] = {}
            for key, length in lengths.items():
                line, k = lengths.lines[key], values.whole(1, 1024)(key)
                by_k[k] = values.number(0, math.inf)(length)
                if not 1 <= by_k[k] <= k + 1:
                    raise ValueError(f"with K={k} the acceptance length must be from 1 to {k + 1}, not {length}")
        if not points:
            raise ValueError("it has no acceptance lengths")
    except ValueError as error:
        raise InputError(f"{path}: line {line}: {error}") from None
    return {mode: dict(sorted(points[mode].items())) for mode in ("on", "off") if mode in points}


def _selector(select: Map) -> CurveSelector:
    selector = CurveSelector()
    for name in CONDITIONS:
        if value := select.find(name):
            selector[name] = str(value).lower()
    if prefixes := select.find("model_prefixes"):
        listed = prefixes if isinstance(prefixes, list) else [prefixes]
        selector["model_prefixes"] = [str(prefix).lower() for prefix in listed]
    return selector


def _listed_selectors(folder: Path) -> dict[str, CurveSelector]:
    """Which runs use which curve, as InferenceX lists it beside its files."""
    if (folder / IDENTITIES).is_file():
        root = read_yaml(folder / IDENTITIES).root
        return {str(name): _selector(root.child(name, "select")) for name in root}
    listed = read_yaml(folder / SELECT).root.child("curves") if (folder / SELECT).is_file() else Map()
    return {Path(str(name)).stem: _selector(listed.child(name)) for name in listed}
