"""The rules of InferenceX's review checklist that a program can decide, on one launch."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.base.yamlfile import MAX_DEPTH
from loadgen.golden.curves import Curve
from loadgen.inferencex.recipes import speculation as spec
from loadgen.inferencex.recipes.choose import LENGTH_TOLERANCE, choose, passed_over, unpinned_because
from loadgen.inferencex.recipes.launch import NO_ENGINE, UNKNOWN, Launch, Role, Setting
from loadgen.inferencex.recipes.speculation import Pin, Speculation
from loadgen.inferencex.recipes.workload import UNTOLD

Level = Literal["breach", "ask", "undecided", "note", "pass"]
BREACH: Level = "breach"
ASK: Level = "ask"  # it needs a reviewer's judgement
UNDECIDED: Level = "undecided"  # the file does not say
NOTE: Level = "note"
PASS: Level = "pass"
PASSES = {
    "golden-al": "no pin is wrong or out of place",
    "pin-in-eval": "the accuracy run is not pinned",
    "chat-template": "it speculates on templated prompts",
    "model-work": "no override skips work or changes a size",
    "draft-precision": "no setting lowers the draft's precision",
    "duplicate-key": "no key is repeated",
    "engine-patch": "no command changes the engine",
    "accuracy-evidence": "no setting calls for accuracy evidence",
    "upstream-image": "the image is the engine's own",
}
FRAGMENT_PIN = "a pinned fragment is only for a local run: InferenceX adds the pin, and takes no recipe that has one"
OVERRIDES = ("hf-overrides", "json-model-override-args")
UPSTREAM = {"vllm": "vllm/", "sglang": "lmsysorg/"}
_SKIPS_WORK_UNLESS = {"use_index_cache": ("false", "0", "none"), "index_topk_freq": ("1", "none")}
_SIZES = re.compile(r"(num|n)_\w*(layers?|experts?|heads?)\w*|index_topk|\w*intermediate_size|moe_top_?k")
_NEEDS_EVIDENCE = (
    # the setting's name, its value, and what it is
    (r"\w*QUICK_(ALL_?)?REDUCE_QUANTIZATION", r"int\d|fp[468]", "low-precision all-reduce"),
    (r"online-quant-config", r".", "online quantization"),
    (r"\w*SHARED_EXPERTS?_(FP[48]|\w*QUANT)\w*", r"^(1|true)$", "shared-expert quantization"),
    (r"kv-cache-dtype", r"fp4", "an FP4 KV cache, unless the model ships so,"),
    (r"mamba-ssm-(cache-)?dtype|\w*SSM_DTYPE", r"16|fp8", "a state cache below FP32"),
)
_PATCH = re.compile(
    r"(^|[;&|] *)(sudo )?patch +[-<]|\bgit (-C \S+ )?(apply|am|cherry-pick)\b"
    r"|^(bash|sh|source|\.|python3?) \S.*?[\w-]*(?<!dis)patch[\w-]*\.(sh|py)\b"
    r"|(\b(sed -\w*i|perl -\w*i|cp|mv|tee|ln|rsync)\b|>).*(site|dist)-packages"
    r"|\bpip3? install\b.*([ /\"'](vllm|sglang|tensorrt[-_]llm|atom)([-=@\[][^ r]\S*|\.git\S*)?([ \"']|$))"
)


class RuleResult(NamedTuple):
    """What one rule says of one line."""

    line: int
    level: Level
    rule: str
    message: str


def applied(*names: str) -> Iterator[RuleResult]:
    """Says that these rules were applied. Each has passed, unless it also found something."""
    return (RuleResult(1, PASS, name, PASSES[name]) for name in names)


def check_launch(
    launch: Launch, curves: list[Curve], model_prefix: str | None, thinking: str | None
) -> Iterator[RuleResult]:
    drafting, all_read = False, bool(launch.roles)
    if launch.agentic is None and not launch.evaluation:
        yield RuleResult(1, UNDECIDED, "golden-al", UNTOLD)
    for role in launch.roles:
        try:
            speculation, pin = spec.read_speculation(role), spec.read_pin(role)
        except ValueError as error:
            if all(setting.known for name, setting in role.args.items() if name.startswith(spec.CONFIG)):
                yield RuleResult(spec.config_line(role), BREACH, "golden-al", str(error))
            else:
                cause = f"{spec.CONFIG} is put together when the script runs"
                yield RuleResult(spec.config_line(role), UNDECIDED, "golden-al", cause)
            all_read = False
            continue
        drafting |= speculation is not None
        if role is launch.generator:
            yield from _golden(launch, role, speculation, pin, curves, model_prefix, thinking)
        elif pin and launch.evaluation and speculation:
            yield RuleResult(
                pin.line, BREACH, "pin-in-eval", f"{pin.name} is set in {role.name}, but it is an accuracy run"
            )
        yield from _draft_precision(role, speculation is not None)
        yield from _model_work(launch, role, model_prefix)
        yield from _evidence(role)
    if all_read:
        yield from applied("golden-al", "draft-precision", "model-work", "accuracy-evidence")
        if launch.evaluation:
            yield from applied("pin-in-eval")
    if drafting and not launch.evaluation:
        yield from applied("chat-template")
        if sign := launch.untemplated:
            yield RuleResult(sign.line, BREACH, "chat-template", f"it speculates, but {sign.value}")
    if launch.generator is None or launch.generator.engine is None:
        yield RuleResult(1, UNDECIDED, "golden-al", NO_ENGINE)
    elif launch.image and (owner := UPSTREAM.get(launch.generator.engine)):
        yield from applied("upstream-image")
        yield from _image(launch.image, owner)


def _golden(
    launch: Launch,
    role: Role,
    speculation: Speculation | None,
    pin: Pin | None,
    curves: list[Curve],
    model_prefix: str | None,
    thinking: str | None,
) -> Iterator[RuleResult]:
    if (reason := unpinned_because(launch, speculation)) or speculation is None:
        if pin is not None:
            rule = "pin-in-eval" if launch.evaluation else "golden-al"
            yield RuleResult(pin.line, BREACH if speculation else NOTE, rule, f"{pin.name} is set, but {reason}")
        return
    if pin is not None:
        yield from _pin_form(role, pin)
        if launch.fragment:
            yield RuleResult(pin.line, ASK, "golden-al", FRAGMENT_PIN)
    if obstacle := spec.obstacle(role, speculation):
        yield RuleResult(obstacle.line, BREACH, "golden-al", obstacle.cause)
    line = pin.line if pin else speculation.line
    if model_prefix is None or thinking is None:
        yield RuleResult(line, UNDECIDED, "golden-al", "the golden value needs --model-prefix and --thinking")
        return
    if speculation.k is None or UNKNOWN in speculation.method or speculation.draft_model == UNKNOWN:
        yield RuleResult(line, UNDECIDED, "golden-al", "the method, the draft or K is not stated in this file")
        return
    try:
        point = choose(curves, speculation, model_prefix, thinking)
    except InputError as error:
        if launch.agentic or pin:
            yield RuleResult(speculation.line, BREACH, "golden-al", str(error))
        else:
            yield RuleResult(speculation.line, ASK, "golden-al", f"if it runs AgentX, this is a breach: {error}")
        return
    golden = str(point)
    if pin is None:
        yield RuleResult(line, NOTE, "golden-al", f"not pinned here, so the launcher must inject AL {golden}")
    elif pin.length is None:
        yield RuleResult(
            line, UNDECIDED, "golden-al", f"the value of {pin.name} is not in this file; AL must be {golden}"
        )
    elif abs(pin.length - point.length) >= LENGTH_TOLERANCE:
        yield RuleResult(line, BREACH, "golden-al", f"{pin.name} pins AL {pin.length:g}, but golden is {golden}")
    else:
        text = f"the pin is golden: {golden}"
        for other in passed_over(curves, speculation, model_prefix, point):
            text += f"; a provisional curve for its verifier has {other.length:g} ({other.curve})"
        yield RuleResult(line, NOTE, "golden-al", text)


def _pin_form(role: Role, pin: Pin) -> Iterator[RuleResult]:
    if role.engine == "sglang":
        for name, wanted in spec.SGLANG_COMPANIONS.items():
            if (setting := role.env.get(name)) is None:
                yield RuleResult(pin.line, ASK, "golden-al", f"{name} is not set beside the pin; it should be {wanted}")
            elif setting.known and setting.value != wanted:
                yield RuleResult(setting.line, BREACH, "golden-al", f"{name} is {setting.value}, not {wanted}")
    if role.engine == "vllm" and spec.json_setting(role, spec.CONFIG).get(spec.VLLM_SAMPLER) != "synthetic":
        yield RuleResult(pin.line, BREACH, "golden-al", f"{pin.name} needs {spec.VLLM_SAMPLER} synthetic")
    if role.engine == "tokenspeed":
        sampler = role.args.get(spec.TOKENSPEED_SAMPLER, Setting(None))
        if sampler.known and sampler.value != "greedy":
            yield RuleResult(pin.line, BREACH, "golden-al", f"{pin.name} needs {spec.TOKENSPEED_SAMPLER} greedy")
    if role.engine == "atom" and (rate := role.args.get(spec.ATOM_RATE)):
        both = spec.ATOM_LENGTH in role.args
        yield RuleResult(
            rate.line, BREACH if both else ASK, "golden-al", f"pin with {spec.ATOM_LENGTH} alone, not {spec.ATOM_RATE}"
        )


def _draft_precision(role: Role, drafts: bool) -> Iterator[RuleResult]:
    rule = "draft-precision"
    for name, level in ("SGLANG_NVFP4_CKPT_FP8_NEXTN_MOE", BREACH), ("SGLANG_GLM_NEXTN_MOE_PTPC", ASK):
        if (setting := role.env.get(name)) is None:
            continue
        if setting.on:
            text = f"{name} is on in {role.name}, which lowers the draft's precision"
            yield RuleResult(setting.line, level, rule, text)
        elif not setting.known:
            text = f"{name} is set by the job, and may lower the draft's precision"
            yield RuleResult(setting.line, UNDECIDED, rule, text)
    if (setting := role.args.get("speculative-draft-model-quantization")) and setting.value != "unquant":
        yield RuleResult(setting.line, ASK, rule, f"the draft is loaded as {setting.value}; was it shipped so?")
    if role.engine == "vllm" and (quantization := spec.json_setting(role, spec.CONFIG).get("quantization")):
        yield RuleResult(
            spec.config_line(role), ASK, rule, f"the draft is loaded as {quantization}; was it shipped so?"
        )
    if drafts and (setting := role.args.get("online-quant-config")):
        yield RuleResult(
            setting.line, ASK, rule, "online quantization must exclude the draft's layers; does this list?"
        )


def _leaves(mapping: Json, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each innermost value, with the last part of its key."""
    if depth >= MAX_DEPTH:
        return
    for key, item in mapping.items():
        if isinstance(item, dict):
            yield from _leaves(item, depth + 1)
        else:
            yield str(key).rpartition(".")[2], item


def _is_deepseek_v4(launch: Launch, model_prefix: str | None) -> bool:
    if model_prefix is not None:
        return model_prefix.lower().startswith("dsv4") and not model_prefix[4:5].isdigit()
    return re.search(r"deepseek-?v4(?!\.?\d)|dsv4(?!\d)", f"{launch.file} {launch.model}", re.IGNORECASE) is not None


def _model_work(launch: Launch, role: Role, model_prefix: str | None) -> Iterator[RuleResult]:
    is_dsv4 = _is_deepseek_v4(launch, model_prefix)
    for flag in OVERRIDES:
        line = next((setting.line for name, setting in role.args.items() if name.partition(".")[0] == flag), 0)
        try:
            leaves = dict(_leaves(spec.json_setting(role, flag)))
        except ValueError:
            yield RuleResult(line, UNDECIDED, "model-work", f"{flag} cannot be read as JSON")
            continue
        if skips := [key for key, off in _SKIPS_WORK_UNLESS.items() if str(leaves.get(key)).lower() not in off]:
            allowed = "" if is_dsv4 else "; allowed only where native to the model, or with accuracy evidence"
            text = f"{flag} sets {' and '.join(skips)}, which skips indexer work{allowed}"
            yield RuleResult(line, BREACH if is_dsv4 else ASK, "model-work", text)
        if sizes := [key for key in leaves if _SIZES.fullmatch(key) and "nextn" not in key]:
            text = f"{flag} sets {', '.join(sizes)}; fewer than the model ships with is less work"
            yield RuleResult(line, BREACH if is_dsv4 else ASK, "model-work", text)


def _evidence(role: Role) -> Iterator[RuleResult]:
    for name, setting in (role.args | role.env).items():
        for names, values, what in _NEEDS_EVIDENCE:
            if re.fullmatch(names, name) and re.search(values, str(setting.value), re.IGNORECASE):
                yield RuleResult(setting.line, ASK, "accuracy-evidence", f"{name}: {what} calls for accuracy evidence")


def _image(image: Setting, owner: str) -> Iterator[RuleResult]:
    name = re.sub(r"^([\w-]+\.[\w.:-]+)[/#]", "", str(image.value))  # without its registry
    if image.value is None:
        yield RuleResult(image.line, UNDECIDED, "upstream-image", "the image is not named in this file")
    elif "/" not in name or name.startswith("/"):
        yield RuleResult(image.line, UNDECIDED, "upstream-image", f"the image {image.value} is a site's alias or file")
    elif not name.startswith(owner):
        yield RuleResult(
            image.line, ASK, "upstream-image", f"the image is not from {owner}; only new hardware or models excuse that"
        )


def check_patches(command: Setting) -> Iterator[RuleResult]:
    if len(command.value) < 10_000 and _PATCH.search(command.value):
        text = f"this changes the engine, which needs a waiver: {command.value[:100]}"
        yield RuleResult(command.line, ASK, "engine-patch", text)
