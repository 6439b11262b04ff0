"""Where each engine keeps its speculation and its pin: reading them, and setting them."""

import json
import re
from typing import Any, NamedTuple

from loadgen.errors import InputError
from loadgen.golden.curves import Curve
from loadgen.golden.launch import UNKNOWN, Role, Setting
from loadgen.golden.yamlfile import bare, fold
from loadgen.model import Json

CONFIG = "speculative-config"
SGLANG_LENGTH = "SGLANG_SIMULATE_ACC_LEN"
SGLANG_COMPANIONS = {
    "SGLANG_SIMULATE_ACC_METHOD": "match-expected",
    "SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token",
}
TRTLLM_ACCEPTED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"  # draft tokens, so one less than the length
ATOM_LENGTH, ATOM_RATE = "spec-decode-acceptance-length", "spec-decode-acceptance-rate"
VLLM_LENGTH, VLLM_RATES, VLLM_SAMPLER = (
    "synthetic_acceptance_length",
    "synthetic_acceptance_rates",
    "rejection_sample_method",
)
MAX_JSON_CHARS = 100_000


class Speculation(NamedTuple):
    """A value that a script computes is None, or holds UNKNOWN."""

    method: str
    k: int | None
    draft_model: str | None
    line: int
    draft_sample: str | None = None
    verify: str | None = "standard"  # or block; synthetic hides which; None is unknown
    adaptive: bool = False


class Pin(NamedTuple):
    length: float | None  # None if it cannot be read
    line: int
    name: str


class Changes(NamedTuple):
    """None removes."""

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
    setting = next((each for name, each in role.args.items() if name.partition(".")[0] == CONFIG), Setting(None))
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

    def arg(*names: str) -> Setting:
        return next((role.args[name] for name in names if name in role.args), Setting(None))

    stated = arg("speculative-algorithm", "speculative-algo") if role.engine == "sglang" else arg("method")
    if role.engine is None or (method := str(stated.value).lower()) in ("none", ""):
        return None
    if role.engine == "atom":
        k, sample = _k(arg("num-speculative-tokens").value), "probabilistic" if method == "dspark" else None
        return Speculation(method, k, _text(arg("draft-model").value), stated.line, sample, None)
    name, less = {"dspark": ("dspark-block-size", 0), "dflash": ("num-draft-tokens", 1)}.get(method, ("num-steps", 0))
    draft = _text(arg("speculative-draft-model-path", "speculative-draft-model").value)
    return Speculation(method, _k(arg(f"speculative-{name}").value, less), draft, stated.line)


def _from_config(role: Role) -> Speculation | None:
    """vLLM's names, then TensorRT-LLM's."""
    config = {fold(key): value for key, value in json_setting(role, CONFIG).items()}

    def field(*names: str) -> Any:
        return next((config[name] for name in names if config.get(name) is not None), None)

    k = field("num-speculative-tokens", "max-draft-len", "num-nextn-predict-layers")
    if not config or k == 0:
        return None
    return Speculation(
        method=str(field("method", "decoding-type") or UNKNOWN).lower(),
        k=_k(k),
        draft_model=_text(field("model", "speculative-model", "speculative-model-dir")),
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
        rates = list(map(_number, config[VLLM_RATES])) if isinstance(config.get(VLLM_RATES), list) else [None]
        length = _number(config.get(VLLM_LENGTH)) if None in rates else 1 + sum(filter(None, rates))
        return Pin(length, config_line(role, VLLM_LENGTH), VLLM_LENGTH)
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
    return None if number is not None and number <= 0 else Pin(number and round(number + bonus, 6), setting.line, name)


def pin_settings(engine: str, length: float) -> Json:
    settings: dict[str, Json] = {
        "vllm": {VLLM_SAMPLER: "synthetic", VLLM_LENGTH: length},
        "sglang": {SGLANG_LENGTH: length, **SGLANG_COMPANIONS},
        "trtllm": {TRTLLM_ACCEPTED: round(length - 1, 6)},
        "atom": {ATOM_LENGTH: length},
    }
    return settings[engine]


def pin_changes(role: Role, length: float | None) -> Changes:
    """What pins this role to an acceptance length. None takes any pin out."""
    if role.engine in ("sglang", "trtllm"):
        settings = pin_settings(role.engine, length or 1)
        return Changes({}, {name: None if length is None else str(value) for name, value in settings.items()})
    if role.engine == "atom":
        return Changes({ATOM_LENGTH: length, ATOM_RATE: None}, {})
    if not (config := json_setting(role, CONFIG)):
        return Changes({}, {})
    config = {key: value for key, value in config.items() if key not in (VLLM_LENGTH, VLLM_RATES)}
    if length is not None:
        config |= pin_settings("vllm", length)
    elif config.get(VLLM_SAMPLER) == "synthetic":
        config[VLLM_SAMPLER] = "block"
    as_mapping = isinstance(role.args.get(CONFIG, Setting(None)).value, dict)
    return Changes({CONFIG: config if as_mapping else json.dumps(config, separators=(",", ":"))}, {})


def speculation_args(engine: str, curve: Curve, k: int) -> dict[str, Any]:
    """The settings that make an engine draft as the curve was measured."""
    if not (method := curve.select.get("method")):
        raise InputError(f"{curve.name} does not state its method; give the engine's command after --, or a --recipe")
    draft, sample = curve.draft_model, curve.select.get("draft_sample")
    if engine == "vllm":
        config = {"method": method, "model": draft, "num_speculative_tokens": k, "draft_sample_method": sample}
        return {CONFIG: json.dumps({key: value for key, value in config.items() if value}, separators=(",", ":"))}
    if engine == "trtllm":
        kind = {"mtp": "MTP", "eagle3": "Eagle3", "dflash": "DFlash", "dspark": "DSpark"}.get(method, method)
        return {CONFIG: {"decoding_type": kind, "max_draft_len": k} | ({"speculative_model": draft} if draft else {})}
    if engine == "atom":
        return {"method": method, "num-speculative-tokens": k, "draft-model": draft}
    sizes = {"dspark": {"dspark-block-size": k}, "dflash": {"num-draft-tokens": k + 1}}
    named = {"algorithm": "EAGLE" if method == "mtp" else method.upper(), "draft-model-path": draft}
    named |= sizes.get(method, {"num-steps": k, "eagle-topk": 1, "num-draft-tokens": k + 1})
    return {f"speculative-{name}": value for name, value in named.items()}
