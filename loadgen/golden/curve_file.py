"""A new curve's inputs and output: real prompts in, a measured point added to a curve file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.files import MB, parse_json, read_text
from loadgen.base.model import Json
from loadgen.base.yamlfile import dump
from loadgen.golden.curves import FORMAT, read_curve

MAX_PROMPT_BYTES = 64 * MB
TEXT_KEYS = ("prompt", "turns", "messages", "question", "text", "content")


def read_prompts(path: Path) -> list[str]:
    """JSON, JSON lines such as SPEED-Bench's, or a prompt to a line. Of a conversation, the first user message."""
    text = read_text(path, MAX_PROMPT_BYTES)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise InputError(f"{path}: is empty")
    if path.suffix.lower() == ".json" and lines[0][1].lstrip().startswith("["):
        return [_prompt(item, f"{path}: item {index}") for index, item in enumerate(parse_json(text, str(path)))]
    if not lines[0][1].lstrip().startswith("{") and path.suffix.lower() != ".jsonl":
        return [line for _, line in lines]
    return [_prompt(parse_json(line, str(path), number), f"{path}: line {number}") for number, line in lines]


def _prompt(item: Any, place: str) -> str:
    while not isinstance(item, str):
        if isinstance(item, dict):
            item = next((value for name in TEXT_KEYS for key, value in item.items() if key.lower() == name), None)
        elif isinstance(item, list):
            item = next(
                (each for each in item if not isinstance(each, dict) or each.get("role", "user") == "user"), None
            )
        else:
            raise InputError(f"{place}: has no text under {', '.join(TEXT_KEYS)}")
    return item


def estimate(batches: Sequence[tuple[float, float]]) -> tuple[float, float | None]:
    """The acceptance length and its standard error, from each batch's steps and tokens.

    The error is taken over batches, not steps, because the steps of one prompt are not independent.
    """
    steps = sum(batch[0] for batch in batches)
    length = sum(batch[1] for batch in batches) / steps
    if len(batches) < 2:
        return length, None
    scatter = sum((tokens - length * own) ** 2 for own, tokens in batches)
    return length, math.sqrt(scatter * len(batches) / (len(batches) - 1)) / steps


def open_curve(path: Path, model: str, thinking: str, k: int, replace: bool) -> Json:
    """The file's content, or a new one's; refused now if the point could not be added later."""
    if not path.parent.is_dir():
        raise InputError(f"{path.parent}: not a folder")
    if not path.exists():
        return {"format": FORMAT, "model": model, "provisional": True, "source": {"credit": "loadgen golden measure"}}
    curve = read_curve(path)
    if "format" not in curve.about:
        raise InputError(f"{path}: is in InferenceX's format, which is only read; choose another --out")
    if k in curve.points.get(thinking, {}) and not replace:
        raise InputError(f"{path}: already has K={k} with thinking {thinking}; give --replace to measure it again")
    return curve.about | {
        "provisional": True,
        "acceptance_length": {f"thinking_{m}": p for m, p in curve.points.items()},
    }


def with_point(curve: Json, thinking: str, k: int, length: float, evidence: Mapping[str, object]) -> str:
    """Add a measured point to the content of a curve file, and give the file's text."""
    for section, value in ("acceptance_length", round(length, 2)), ("measured", evidence):
        mode = curve.setdefault(section, {}).setdefault(f"thinking_{thinking}", {})
        mode[k] = value
    return dump(curve)
