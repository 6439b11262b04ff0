"""Where each engine keeps its speculation and its pin: reading them, and setting them."""

import json
import re
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.yamlfile import bare, fold
from loadgen.golden.curves import Curve
from loadgen.inferencex.recipes.launch import UNKNOWN, Role, Setting

CONFIG = "speculative-config"
SGLANG_LENGTH = "SGLANG_SIMULATE_ACC_LEN"
SGLANG_COMPANIONS = {
    "SGLANG_SIMULATE_ACC_METHOD": "match-expected",
    "SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token",
}
TRTLLM_ACCEPTED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"  # draft tokens, so one less than the length
ATOM_LENGTH, ATOM_RATE = "spec-decode-acceptance-length", "spec-decode-acceptance-rate"
TOKENSPEED_LENGTH, TOKENSPEED_SAMPLER = "synthetic-acceptance-length", "sampling-backend"
VLLM_LENGTH, VLLM_RATES, VLLM_SAMPLER = (
    "synthetic_acceptance_length",
    "synthetic_acceptance_rates",
    "rejection_sample_method",
)
VLLM_SHORTHANDS = {"spec-method": "method", "spec-model": "model", "spec-tokens": "num-speculative-tokens"}
SGLANG_TOPK = "speculative-eagle-topk"
MAX_JSON_CHARS = 100_000
TRTLLM_METHODS = {name.lower(): name for name in ("MTP", "Eagle", "Eagle3", "DFlash", "DSpark", "NGram", "PARD", "SA")}
METHODS = {  # as each engine spells them. vLLM and SGLang also have names that end in _mtp.
    "vllm": ("mtp", "eagle", "eagle3", "dflash", "dspark", "dfly", "draft_model", "ngram", "ngram_gpu", "suffix"),
    "sglang": ("eagle", "nextn", "eagle3", "dflash", "dspark", "dfly", "standalone", "ngram", "uno"),
    "trtllm": (*TRTLLM_METHODS, "draft_target"),
    "atom": ("mtp", "eagle3", "dspark"),
    "tokenspeed": ("mtp", "eagle3", "dflash", "dspark"),
}
SEPARATE_DRAFT = ("eagle3", "dflash", "draft_model", "draft_target", "standalone", "pard")
"""The methods that need a draft model. DSpark needs one only if its curve names one."""
DRAFT_SETTINGS = {  # a flag or a field of the speculative config, then flags that mean the same
    "vllm": ("model", "spec-model"),
    "sglang": ("speculative-draft-model-path", "speculative-draft-model"),
    "trtllm": ("speculative_model",),
    "atom": ("draft-model",),
    "tokenspeed": ("speculative-draft-model-path",),
}
_SGLANG_BLOCKS = {  # the flags that give K, and by how much each exceeds it
    "dflash": {"speculative-dflash-block-size": 1, "speculative-num-draft-tokens": 1},
    "dspark": {"speculative-dspark-block-size": 0, "speculative-num-draft-tokens": 1},
}
_TOKENSPEED_SIZES = {"speculative-num-steps": 0, "speculative-num-draft-tokens": 1}  # for every method


class Speculation(NamedTuple):
    """How a role drafts. A value that a script computes is None, or holds UNKNOWN."""

    method: str
    k: int | None
    draft_model: str | None
    line: int
    draft_sample: str | None = None
    verify: str | None = "standard"  # or block; synthetic hides which; None is unknown
    adaptive: bool = False


class Pin(NamedTuple):
    """A setting that forces the acceptance length."""

    length: float | None  # None if it cannot be read
    line: int
    name: str


class Obstacle(NamedTuple):
    """A setting that the engine would refuse."""

    line: int
    cause: str


class PinChanges(NamedTuple):
    """The flags and variables to set on a role. None removes one."""

    args: dict[str, Any]
    env: dict[str, str | None]


def json_setting(role: Role, name: str) -> Json:
    """A mapping given as JSON text, as YAML, or as `--name.field` flags. Raises ValueError."""
    value = role.args[name].value if name in role.args else None
    if isinstance(value, str):
        if len(value) > MAX_JSON_CHARS:
            raise ValueError(f"{name} is over the limit of {MAX_JSON_CHARS:,} characters")
        try:
            value = json.loads(re.sub(rf"(?<=[:\[,])\s*{UNKNOWN}\s*(?=[,\]}}])", f'"{UNKNOWN}"', value))
        except (ValueError, RecursionError):
            raise ValueError(f"{name} is not valid JSON") from None
    if value is not None and not isinstance(value, dict):
        raise ValueError(f"{name} is not a JSON object")
    dotted = {
        key.partition(".")[2].replace("-", "_"): s.value for key, s in role.args.items() if key.startswith(f"{name}.")
    }
    return dict(bare(value or {})) | {key: int(v) if str(v).isdecimal() else v for key, v in dotted.items()}


def config_line(role: Role, key: str = "") -> int:
    """The line of the speculative config, or of one key within it."""
    names = CONFIG, *VLLM_SHORTHANDS
    setting = next((each for name, each in role.args.items() if name.partition(".")[0] in names), Setting(None))
    return int(getattr(setting.value, "lines", {}).get(key, setting.line))


def _number(value: Any) -> float | None:
    try:
        return float(value) if abs(float(value)) < 1e6 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _k(value: Any, less: int = 0) -> int | None:
    number = _number(value)
    return int(number) - less if number is not None and number.is_integer() else None


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def read_speculation(role: Role) -> Speculation | None:
    """Raises ValueError if its settings cannot be read."""
    if role.engine in ("vllm", "trtllm"):
        return _from_config(role)
    if role.engine == "tokenspeed" and CONFIG in role.args:
        raise ValueError(f"InferenceX pins TokenSpeed by its speculative-* flags, and refuses {CONFIG}")

    def arg(*names: str) -> Setting:
        return next((role.args[name] for name in names if name in role.args), Setting(None))

    stated = arg("method") if role.engine == "atom" else arg("speculative-algorithm", "speculative-algo")
    if role.engine is None or (method := str(stated.value).lower()) in ("none", ""):
        return None
    if role.engine == "atom":
        k = _k(arg("num-speculative-tokens").value)
        sample = "probabilistic" if method == "dspark" else None
        return Speculation(method, k, stated_draft(role), stated.line, draft_sample=sample, verify=None)
    return Speculation(method, next(iter(_stated_ks(role, method).values()), None), stated_draft(role), stated.line)


def stated_draft(role: Role) -> str | None:
    """The draft model of an engine that takes it as a flag."""
    if role.engine not in ("sglang", "atom", "tokenspeed"):
        return None
    return next((_text(role.args[name].value) for name in DRAFT_SETTINGS[role.engine] if name in role.args), None)


def _stated_ks(role: Role, method: str) -> dict[str, int | None]:
    """K, by each flag that states it."""
    sizes = _SGLANG_BLOCKS.get(method, {"speculative-num-steps": 0})
    if role.engine == "tokenspeed":
        sizes = _TOKENSPEED_SIZES
    return {name: _k(role.args[name].value, less) for name, less in sizes.items() if name in role.args}


def _from_config(role: Role) -> Speculation | None:
    """Read a speculative config. Each field is looked up by vLLM's name, then by TensorRT-LLM's."""
    config = {fold(key): value for key, value in json_setting(role, CONFIG).items()}
    config |= {key: role.args[flag].value for flag, key in VLLM_SHORTHANDS.items() if flag in role.args}

    def field(*names: str) -> Any:
        return next((config[name] for name in names if config.get(name) is not None), None)

    k = field("num-speculative-tokens", "max-draft-len", "num-nextn-predict-layers")
    if not config or k == 0:
        return None
    return Speculation(
        method=str(field("method", "decoding-type") or UNKNOWN).lower(),
        k=_k(k),
        draft_model=_text(field("model", "speculative-model", "speculative-model-dir", "subfolder")),
        line=config_line(role),
        draft_sample=_text(field("draft-sample-method")),
        verify=str(field(fold(VLLM_SAMPLER)) or "standard").lower(),
        adaptive=Setting(field("enable-adaptive-verification")).on,
    )


def read_pin(role: Role) -> Pin | None:
    """Raises ValueError if its settings cannot be read."""
    if role.engine == "vllm":
        config = json_setting(role, CONFIG)
        if str(config.get(VLLM_SAMPLER)).lower() != "synthetic" and VLLM_LENGTH not in config:
            return None
        length, stated = _number(config.get(VLLM_LENGTH)), config.get(VLLM_RATES)
        if isinstance(stated, list) and None not in (rates := list(map(_number, stated))):
            length = 1 + sum(filter(None, rates))
        return Pin(length, config_line(role, VLLM_LENGTH), VLLM_LENGTH)
    if role.engine == "tokenspeed":
        setting = role.args.get(TOKENSPEED_LENGTH)
        return Pin(_number(setting.value), setting.line, TOKENSPEED_LENGTH) if setting else None
    if role.engine == "atom":
        if setting := role.args.get(ATOM_LENGTH):
            return Pin(_number(setting.value), setting.line, ATOM_LENGTH)
        if not (setting := role.args.get(ATOM_RATE)):
            return None
        rate, k = _number(setting.value), _k(role.args.get("num-speculative-tokens", Setting(None)).value)
        return Pin(None if rate is None or k is None else 1 + rate * k, setting.line, ATOM_RATE)
    name, bonus = (SGLANG_LENGTH, 0) if role.engine == "sglang" else (TRTLLM_ACCEPTED, 1)
    if role.engine is None or (setting := role.env.get(name)) is None or setting.value in ("", None):
        return None
    number = _number(setting.value)
    if number is None:
        return Pin(None, setting.line, name)
    return Pin(round(number + bonus, 6), setting.line, name) if number > 0 else None


def obstacle(role: Role, speculation: Speculation, pinned: bool = True) -> Obstacle | None:
    """What the engine would refuse, at its start or at its first draft."""
    engine, method = str(role.engine), speculation.method
    known = method in METHODS[engine] or (engine in ("vllm", "sglang") and method.endswith("_mtp"))
    if not known and UNKNOWN not in method:
        return Obstacle(speculation.line, f"{engine} has no method {method}; it has {', '.join(METHODS[engine])}")
    if engine == "atom" and method == "mtp" and speculation.draft_model not in (None, "", UNKNOWN):
        return Obstacle(speculation.line, "atom takes no draft model with mtp")
    if engine not in ("sglang", "tokenspeed"):
        return None
    ks = _stated_ks(role, method)
    if len(set(ks.values()) - {None}) > 1:
        stated = " but ".join(f"{name} gives K={k}" for name, k in ks.items())
        return Obstacle(speculation.line, stated)
    topk = role.args.get(SGLANG_TOPK, Setting(1))
    resets_topk = engine == "sglang" and method in _SGLANG_BLOCKS
    if pinned and not resets_topk and (_k(topk.value) or 1) > 1:
        name = "SGLang" if engine == "sglang" else "TokenSpeed"
        return Obstacle(topk.line, f"{SGLANG_TOPK} is {topk.value}, but {name} takes the pin only with 1")
    return None


def pin_settings(engine: str, length: float) -> Json:
    """The engine's own names and values for a pin."""
    settings: dict[str, Json] = {
        "vllm": {VLLM_SAMPLER: "synthetic", VLLM_LENGTH: length},
        "sglang": {SGLANG_LENGTH: length, **SGLANG_COMPANIONS},
        "trtllm": {TRTLLM_ACCEPTED: round(length - 1, 6)},
        "atom": {ATOM_LENGTH: length},
        "tokenspeed": {TOKENSPEED_LENGTH: length, TOKENSPEED_SAMPLER: "greedy"},
    }
    return settings[engine]


def pin_changes(role: Role, length: float | None) -> PinChanges:
    """What pins this role to an acceptance length. None takes any pin out."""
    if role.engine in ("sglang", "trtllm"):
        settings = pin_settings(role.engine, length or 1)
        return PinChanges({}, {name: None if length is None else str(value) for name, value in settings.items()})
    if role.engine == "atom":
        return PinChanges({ATOM_LENGTH: length, ATOM_RATE: None}, {})
    if role.engine == "tokenspeed":
        if length is not None:
            return PinChanges(pin_settings(role.engine, length), {})
        sampler = {TOKENSPEED_SAMPLER: "flashinfer"} if read_speculation(role) else {}  # greedy ignores the temperature
        return PinChanges({TOKENSPEED_LENGTH: None, **sampler}, {})
    config = json_setting(role, CONFIG)
    if not config and (length is None or role.args.keys().isdisjoint(VLLM_SHORTHANDS)):
        return PinChanges({}, {})
    config = {key: value for key, value in config.items() if key not in (VLLM_LENGTH, VLLM_RATES)}
    if length is not None:
        config |= pin_settings("vllm", length)
    elif config.get(VLLM_SAMPLER) == "synthetic":
        config[VLLM_SAMPLER] = "block"
    as_mapping = isinstance(role.args.get(CONFIG, Setting(None)).value, dict)
    return PinChanges({CONFIG: config if as_mapping else json.dumps(config, separators=(",", ":"))}, {})


def draft_args(role: Role, draft: str) -> dict[str, Any]:
    """What gives this draft model to a role that already speculates."""
    name = DRAFT_SETTINGS[str(role.engine)][0]
    if role.engine in ("vllm", "trtllm"):
        return {CONFIG: json.dumps(json_setting(role, CONFIG) | {name: draft}, separators=(",", ":"))}
    return {name: draft}


def speculation_args(engine: str, curve: Curve, k: int, draft: str | None) -> dict[str, Any]:
    """The settings that make an engine draft as the curve was measured."""
    if not (method := curve.select.get("method")):
        raise InputError(f"{curve.name} does not state its method; give the engine's command after --, or a --recipe")
    model = {DRAFT_SETTINGS[engine][0]: draft} if draft else {}
    if engine == "vllm":
        config = {"method": method, **model, "num_speculative_tokens": k}
        if curve.draft_sample:
            config["draft_sample_method"] = curve.draft_sample
        return {CONFIG: json.dumps(config, separators=(",", ":"))}
    if engine == "trtllm":
        return {CONFIG: {"decoding_type": TRTLLM_METHODS.get(method, method), "max_draft_len": k, **model}}
    if engine == "atom":
        return {"method": method, "num-speculative-tokens": k, **model}
    algorithm, size = method.upper(), {"num-steps": k, "eagle-topk": 1, "num-draft-tokens": k + 1}
    if engine == "sglang":
        size = {"dspark": {"dspark-block-size": k}, "dflash": {"num-draft-tokens": k + 1}}.get(method, size)
        algorithm = "EAGLE" if method == "mtp" else algorithm
    return {"speculative-algorithm": algorithm, **model} | {f"speculative-{name}": n for name, n in size.items()}
