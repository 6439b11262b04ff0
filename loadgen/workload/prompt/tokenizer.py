"""Counting tokens with a model's own vocabulary, without running any of the model's code."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from loadgen.base import hub
from loadgen.base.errors import InputError
from loadgen.base.files import MB, parse_json, plain, read_text, text_digest, user_path
from loadgen.base.model import Json
from loadgen.workload.prompt.wordrule import WORD_RULE

VOCABULARIES = ("tokenizer.json", "tiktoken.model")
COMPANIONS = ("tokenizer_config.json", "chat_template.jinja", "chat_template.json")
MAX_FILE_BYTES = 256 * MB

_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
_WORDS = [rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}{a}{_LOWER}{b}(?i:'s|'t|'re|'ve|'m|'ll|'d)?" for a, b in ("*+", "+*")]
KIMI_SPLIT = "|".join(
    [r"[\p{Han}]+", *_WORDS, r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
)
"""A tiktoken file holds no split rule. This is the one that the Kimi models state in their code."""


@dataclass(frozen=True)
class Tokenizer:
    """Counts the tokens of a text."""

    name: str
    count: Callable[[str], int]  # adds no BOS or EOS
    digest: str | None = None
    adds_bos: bool = False  # to a prompt, as a server encodes it


BUILTIN = Tokenizer("builtin", lambda text: len(WORD_RULE.findall(text)))


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's tokenizer and chat template are."""

    name: str
    vocabulary: Path

    @property
    def folder(self) -> Path:
        return self.vocabulary.parent

    def config(self, name: str = "tokenizer_config.json") -> Json:
        path = self.folder / name
        config = parse_json(read_text(path, MAX_FILE_BYTES), str(path)) if path.is_file() else {}
        if not isinstance(config, dict):
            raise InputError(f"{path}: expected a JSON object")
        return config


def locate(name: str, refresh: bool = False) -> ModelFiles:
    """A file, a folder, or a hub id. The network is used only if the cache lacks it, or to refresh."""
    path = user_path(name)
    if path.is_file():
        return ModelFiles(name, path)
    if not path.is_dir():
        if not hub.REPO_ID.fullmatch(name):
            raise InputError(f"{name}: no such file or folder, and not a hub id")
        snapshot = None if refresh else hub.cached(name)
        path = snapshot if snapshot and _vocabulary(snapshot) else hub.download(name, [*VOCABULARIES, *COMPANIONS])
    if (vocabulary := _vocabulary(path)) is None:
        raise InputError(f"{name}: holds neither {' nor '.join(VOCABULARIES)}")
    return ModelFiles(name, vocabulary)


def _vocabulary(folder: Path) -> Path | None:
    candidates = [*(folder / name for name in VOCABULARIES), *sorted(folder.glob("*.tiktoken"))]
    return next((path for path in candidates if path.is_file()), None)


def load(files: ModelFiles) -> Tokenizer:
    text = read_text(files.vocabulary, MAX_FILE_BYTES)
    try:
        count, adds = _from_json(text) if text.lstrip()[:1] == "{" else (_from_tiktoken(text, files.config()), False)
    except InputError:
        raise
    except Exception as error:  # tokenizers raises bare Exception
        raise InputError(f"{files.vocabulary}: not a usable tokenizer ({plain(error, 160)})") from None
    adds_bos = bool(files.config().get("add_bos_token", adds))
    return Tokenizer(files.name, count, text_digest(text), adds_bos)


def _from_json(text: str) -> tuple[Callable[[str], int], bool]:
    """The count, and whether the tokenizer adds tokens of its own to a prompt."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(text)
    if hasattr(tokenizer, "compile"):  # 1.x
        tokenizer.padding = tokenizer.truncation = None
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_padding()
        tokenizer.no_truncation()

    def count(sample: str) -> int:
        return len(tokenizer.encode(sample, add_special_tokens=False))

    return count, len(tokenizer.encode("a", add_special_tokens=True)) > count("a")


def _from_tiktoken(text: str, config: Json) -> Callable[[str], int]:
    import tiktoken

    rows = (line.split() for line in text.splitlines() if line.strip())
    ranks = {base64.b64decode(token): int(rank) for token, rank in rows}
    if not all(bytes([byte]) in ranks for byte in range(256)):
        raise ValueError("the vocabulary lacks single bytes; is the file cut short?")
    special = {entry["content"]: int(rank) for rank, entry in config.get("added_tokens_decoder", {}).items()}
    encoding = tiktoken.Encoding("model", pat_str=KIMI_SPLIT, mergeable_ranks=ranks, special_tokens=special)
    return lambda sample: len(encoding.encode(sample, allowed_special="all"))
