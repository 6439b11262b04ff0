"""The AgentX harness's command line and environment, as loadgen's options."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.plan import values as v
from loadgen.plan.declare import read_option

FLAGS = {
    "--model --model-names -m": "model",
    "--tokenizer": "tokenizer",
    "--concurrency": "conc",
    "--benchmark-duration": "duration",
    "--benchmark-grace-period": "grace",
    "--random-seed": "seed",
    "--failed-request-threshold": "failure_limit",
    "--trajectory-start-min-ratio": "start_low",
    "--trajectory-start-max-ratio": "start_high",
    "--warmup-requests-per-lane": "warmup",
    "--warmup-grace-period": "warmup_timeout",
    "--trace-idle-gap-cap-seconds": "idle_cap",
    "--max-context-length": "max_context_length",
    "--num-dataset-entries": "max_traces",
    "--request-timeout-seconds": "request_timeout",
    "--wait-for-model-timeout": "wait",
    "--output-artifact-dir --artifact-dir": "out",
    "--input-file": "traces",
    "--public-dataset": "dataset",
    "--hf-weka-dataset": "hub_dataset",
    "--scenario": "scenario",
    "--api-key": "key",
    "--tasks": "tasks",  # loadgen's own
    "--config": "config",  # its keys are these flags, which the harness's own file does not have
}
LISTS = {"--url -u": "url", "--server-metrics": "metrics", "--extra-inputs": "extra_inputs", "--header -H": "header"}
SWITCHES = {
    "--apply-chat-template": "apply_chat_template",
    "--no-server-metrics": "no_metrics",
    "--server-profiler": "server_profiler",
    "--unsafe-override": "unsafe",
}
FIXED = {
    "--endpoint --custom-endpoint": "/v1/chat/completions",
    "--endpoint-type": "chat",
    "--custom-dataset-type": "weka_trace",
    "--url-strategy": "round_robin",
    "--cache-bust": "first_turn_prefix",
    "--system-idle-gap-cap-seconds": "10",
}
HARMLESS = """--streaming --use-server-token-count --no-gpu-telemetry --tokenizer-trust-remote-code --allow-dataset-wrap
--stats-interval --slice-duration --ui --ui-type --log-level --verbose -v --workers-max --record-processors
--server-metrics-formats --export-level"""
"""They ask for what loadgen always does, or change only the harness's own display and processes."""
BY_HEADER = "; set AIPERF_HTTP_X_DYNAMO_SESSION_ID_FROM_CORRELATION_ID=true to pin sessions by header instead"
HINTS = dict.fromkeys(("--use-dynamo-conv-aware-routing", "--dynamo-session-timeout-seconds"), BY_HEADER)
SCENARIOS: dict[str, Json] = {
    "agentx": {"duration": 3600, "start_low": 0.25, "start_high": 0.75, "max_traces": 393},
    "inferencex-agentx-mvp": {"duration": 1800, "start_low": 0, "start_high": 1, "warmup": 0, "idle_cap": 1e9},
}
ROUTING_VARIABLES = {
    name: f"AIPERF_HTTP_X_{header}_FROM_CORRELATION_ID"
    for name, header in {"session": "SESSION_ID", "smg": "SMG_ROUTING_KEY", "dynamo": "DYNAMO_SESSION_ID"}.items()
}
FIXED_VARIABLES = {
    "AIPERF_DATASET_WEKA_LIVE_ASSISTANT_RESPONSES": "0|false|no|off",
    "AIPERF_DATASET_WEKA_TOOL_SHAPED_MESSAGES": "0|false|no|off",
    "AIPERF_DATASET_WEKA_SPLIT_FLATTENED_AGENTS": "1|true|yes|on",
    "AIPERF_DATASET_WEKA_SEAM_MAX_GAP_SECONDS": r"3600(\.0*)?",
    "AIPERF_DATASET_WEKA_SEAM_MIN_OVERLAP_RATIO": r"0?\.50*",
}
CORPUS_OPTIONS = {"traces", "dataset", "hub_dataset"}
LATEST = "062126"
_ALIAS = re.compile(r"semianalysis_cc_traces_weka(_with_subagents)?(?:_(\d{6}))?(_256k)?")


class Translated(NamedTuple):
    """The harness's command line, in loadgen's terms."""

    options: Json  # for make_plan
    labels: Json  # for the export


def dataset_labels(alias: str, hub_id: str | None = None) -> Json:
    if hub_id is None:
        found = _ALIAS.fullmatch(alias.strip().lower().replace("-", "_"))
        if found is None or not (found[1] or found[2]):
            raise InputError(f"{alias!r} is not a dataset alias such as semianalysis_cc_traces_weka_{LATEST}[_256k]")
        subagents, date, capped = found.groups()
        hub_id = "semianalysisai/cc-traces-weka"
        if subagents and date:
            hub_id += "-with-subagents"
        hub_id += f"-{date or LATEST}"
        if capped:
            hub_id += "-256k"
    return {"source_type": "public_dataset", "loader": alias, "hf_dataset_name": hub_id, "hf_split": "train"}


def extra_inputs(pairs: Sequence[str]) -> Json:
    def value(text: str) -> Any:
        try:
            return json.loads(text.lower() if text.lower() in ("true", "false", "null") else text)
        except (ValueError, RecursionError):
            return text

    body: Json = {}
    for pair in pairs:
        if pair.startswith("{"):
            body |= v.json_object(pair)
            continue
        items = [pair] if re.search(r"[{\[]", pair) else pair.split(",")  # a JSON value may hold commas
        for item in items:
            if ":" not in item:
                raise ValueError("each must look like key:value")
            body[item.partition(":")[0]] = value(item.partition(":")[2])
    return body


def options_from_environment(env: Mapping[str, str]) -> Json:
    """The variables that the harness reads by itself."""
    for name, usual in FIXED_VARIABLES.items():
        if env.get(name) and not re.fullmatch(usual, env[name].strip().lower()):
            raise InputError(f"{name}={env[name]} would change the load, and loadgen has no such mode")
    sent = [header for header, name in ROUTING_VARIABLES.items() if read_option(name, v.switch, env.get(name) or "0")]
    name = "AIPERF_SERVER_METRICS_COLLECTION_INTERVAL"
    interval = read_option(name, v.some_seconds, env[name]) if env.get(name) else None
    return {"affinity": ",".join(sent) or "none", "scrape_interval": interval}


def _lookup(table: Mapping[str, str], flag: str) -> str | None:
    return next((value for names, value in table.items() if flag in names.split()), None)


def grouped(argv: Sequence[str]) -> list[tuple[str, list[str]]]:
    groups: list[tuple[str, list[str]]] = []
    for word in argv:
        if re.match(r"--?[A-Za-z]", word):
            flag, equals, value = word.partition("=")
            groups.append((flag, [value] if equals else []))
        elif groups:
            groups[-1][1].append(word)
        else:
            raise InputError(f"{word!r} follows no flag")
    return groups


def read_flags(groups: Sequence[tuple[str, list[str]]]) -> Json:
    given: Json = {}
    for flag, words in groups:
        if (name := _lookup(FLAGS, flag)) and len(words) == 1:
            given[name] = words[0]
        elif name:
            raise InputError(f"{flag} takes one value, not {len(words)}")
        elif name := _lookup(LISTS, flag):
            given.setdefault(name, []).extend(words)
        elif name := _lookup(SWITCHES, flag):
            given[name] = read_option(flag, v.switch, words[0] if words else True)
        elif (only := _lookup(FIXED, flag)) and " ".join(words).lower().removesuffix(".0") != only:
            raise InputError(f"{flag}: only {only} is supported here")
        elif not only and flag not in HARMLESS.split():
            raise InputError(f"{flag} may change the load, and loadgen does not have it{HINTS.get(flag, '')}")
    return given


def translate(argv: Sequence[str], env: Mapping[str, str], from_file: Json | None = None) -> Translated:
    """`from_file` has the flags of `--config`, which stand wherever the command line gives none."""
    given = read_flags(grouped(argv))
    given.pop("config", None)
    replaced = CORPUS_OPTIONS if CORPUS_OPTIONS & given.keys() else set()
    given = {name: value for name, value in (from_file or {}).items() if name not in replaced} | given
    if (scenario := given.pop("scenario", "agentx")) not in SCENARIOS:
        raise InputError(f"--scenario must be {' or '.join(SCENARIOS)}: loadgen runs no other workload of the harness")
    options = SCENARIOS[scenario] | options_from_environment(env) | given
    labels: Json = {"scenario": scenario, "unsafe_override": options.pop("unsafe", False)}
    alias, hub_id = options.pop("dataset", None), options.pop("hub_dataset", None)
    if alias or hub_id:
        labels["dataset"] = dataset_labels(alias or "weka_hf", hub_id)
        options["traces"] = f"hf:{labels['dataset']['hf_dataset_name']}"
    for name, flags in ("url", "--url"), ("traces", "--public-dataset or --input-file"), ("conc", "--concurrency"):
        if name not in options:
            raise InputError(f"{flags} is required")
    if key := options.pop("key", None):
        options["header"] = [*options.get("header", []), f"Authorization: Bearer {key}"]
    options["start"] = f"{options.pop('start_low')},{options.pop('start_high')}"
    options["extra_body"] = read_option("--extra-inputs", extra_inputs, options.pop("extra_inputs", []))
    options["metrics"] = ",".join(options.get("metrics", [])) or None
    return Translated({"out": "artifacts", "failure_pause": 0, "failure_rule": "harness"} | options, labels)
