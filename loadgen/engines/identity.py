"""What an engine tells of itself: on its metrics page, at `/server_info` and at `/version`."""

import asyncio
import contextlib
import re
from typing import Any, TypedDict

import orjson

from loadgen.base.files import plain
from loadgen.base.model import Fetch, Json
from loadgen.base.redaction import SECRET_NAME
from loadgen.engines.counters import Counts
from loadgen.engines.discovery import PageReading, Worker, read_page
from loadgen.engines.metric_names import SeriesMap
from loadgen.engines.roles import ENGINE_ROLES, WorkerRole, as_role

SettingValue = str | float | bool
VLLM_SECTIONS = ("model", "cache", "parallel", "scheduler", "speculative", "kv_transfer", "attention")
_PLAIN_WORD = re.compile(r"[\w./+-]{1,200}")  # no URL, JSON or header, any of which may hold a key


class Drafter(TypedDict):
    """How an engine drafts."""

    method: str | None
    k: int | None
    draft_model: str | None


class Server(TypedDict):
    """One engine, as it describes itself. An unknown is None."""

    url: str
    engine: str | None
    version: str | None
    role: str | None
    model: str | None
    tokenizer: str | None
    ranks: int | None  # data-parallel
    gpu_kv_tokens: int | None  # of one rank
    host_kv_tokens: int | None
    max_input_tokens: int | None
    prefix_caching: bool | None
    speculation: Drafter | None
    settings: dict[str, SettingValue]


async def describe(fetch: Fetch, worker: Worker, scrape: bool) -> Server:
    """Asks the worker. Its metrics page is read only if `scrape` is set."""

    async def document(path: str) -> Json:
        status, body = await fetch(worker.base + path)
        with contextlib.suppress(ValueError):
            if status == 200 and isinstance(found := orjson.loads(body), dict):
                return found
        return {}

    async def page() -> PageReading | None:
        return await read_page(fetch, worker) if scrape else None

    reading, info, version = await asyncio.gather(
        page(), document("/server_info?config_format=json"), document("/version")
    )
    if reading is None:
        reading = PageReading(SeriesMap(), {})
    server = from_metrics(worker.base, worker.role, reading.series_map, reading.totals)
    if isinstance(info.get("vllm_config"), dict):
        _read_vllm(server, info["vllm_config"])
    elif "model_path" in info:
        _read_sglang(server, _settings(info))
    else:  # TensorRT-LLM and ATOM give a few fields
        server["settings"] |= _settings(info)
        server["model"] = _text(server["settings"].get("model_id"))
        server["ranks"] = _size(info.get("dp_size")) or server["ranks"]  # ATOM's page adds its ranks up.
    server["version"] = _text(version.get("version")) or _text(info.get("version"))
    return server


def from_metrics(url: str, role: str | None, series_map: SeriesMap, totals: Counts) -> Server:
    """What the metrics page alone tells, which is all that some stored runs have."""
    settings: dict[str, SettingValue] = {}
    for section, labels in series_map.config.items():
        settings |= _settings({name: _from_label(text) for name, text in labels.items() if name != "engine"}, section)
    ranks = max(len(series_map.parts.get(quantity, ())) for quantity in ("running", "kv_tokens", "kv_blocks"))
    per_rank = {name: value / len(series_map.parts[name]) for name, value in totals.items() if name in series_map.parts}
    # vLLM's blocks are those of all ranks and, in a hybrid cache, of all kinds of layer. Its tokens are one rank's.
    blocks = (_size(settings.get("cache.num_gpu_blocks")) or 0) / max(1, series_map.config_ranks)
    gpu_tokens = (
        settings.get("cache.kv_cache_size_tokens")
        or per_rank.get("kv_tokens")
        or per_rank.get("kv_blocks", 0) * per_rank.get("block_tokens", 0)
        or blocks * (_size(settings.get("cache.block_size")) or 0)
    )
    caching = settings.get("cache.enable_prefix_caching", settings.get("kv_cache.enable_block_reuse"))
    k = _size(settings.get("speculative.spec_num_tokens") or per_rank.get("verified_tokens", 1) - 1)
    if totals.get("drafts") and "draft_tokens" in totals:
        k = round(totals["draft_tokens"] / totals["drafts"])
    method, draft_model = settings.get("speculative.spec_method"), settings.get("speculative.spec_draft_model")
    return Server(
        url=url,
        engine=series_map.engine,
        version=None,
        role=role or series_map.role,
        model=None,
        tokenizer=None,
        ranks=ranks or None,
        gpu_kv_tokens=_size(gpu_tokens),
        host_kv_tokens=_size(settings.get("kv_offload.cpu_kv_cache_size_tokens") or per_rank.get("host_tokens")),
        max_input_tokens=None,
        prefix_caching=caching if isinstance(caching, bool) else None,
        speculation=_speculation(method, k, draft_model),
        settings=settings,
    )


def _read_vllm(server: Server, config: Json) -> None:
    settings = server["settings"]
    for section in VLLM_SECTIONS:
        if isinstance(fields := config.get(f"{section}_config"), dict):
            settings |= _settings(fields | {"api_server_count": fields.get("_api_process_count")}, section)
    server["engine"] = "vllm"
    server["model"], server["tokenizer"] = _text(settings.get("model.model")), _text(settings.get("model.tokenizer"))
    server["ranks"] = server["ranks"] or _size(settings.get("parallel.data_parallel_size"))
    roles: dict[str, WorkerRole] = {"kv_producer": "prefill", "kv_consumer": "decode"}
    server["role"] = server["role"] or roles.get(str(settings.get("kv_transfer.kv_role")))
    stated = (settings.get(f"speculative.{name}") for name in ("method", "num_speculative_tokens", "model"))
    server["speculation"] = _speculation(*stated)
    if isinstance(caching := settings.get("cache.enable_prefix_caching"), bool):
        server["prefix_caching"] = caching


def _read_sglang(server: Server, settings: dict[str, SettingValue]) -> None:
    server["engine"], server["settings"] = "sglang", settings
    server["model"], server["tokenizer"] = _text(settings.get("model_path")), _text(settings.get("tokenizer_path"))
    server["ranks"] = _size(settings.get("dp_size")) or server["ranks"]
    server["gpu_kv_tokens"] = _size(settings.get("max_total_num_tokens")) or server["gpu_kv_tokens"]
    server["max_input_tokens"] = _size(settings.get("max_req_input_len"))
    server["prefix_caching"] = not settings.get("disable_radix_cache")
    server["role"] = server["role"] or as_role(settings.get("disaggregation_mode"), ENGINE_ROLES)
    if method := settings.get("speculative_algorithm"):
        k = (_size(settings.get("speculative_num_draft_tokens")) or 1) - 1
        server["speculation"] = _speculation(method, k, settings.get("speculative_draft_model_path"))


def _settings(fields: Json, section: str | None = None) -> dict[str, SettingValue]:
    """Numbers, switches and plain words, under names that suggest no secret."""
    kept: dict[str, SettingValue] = {}
    for name, value in fields.items():
        if name.startswith("_") or SECRET_NAME.search(name) or not _PLAIN_WORD.fullmatch(name):
            continue
        if isinstance(value, int | float) or (isinstance(value, str) and _PLAIN_WORD.fullmatch(value)):
            kept[f"{section}.{name}" if section else name] = value
    return kept


def _from_label(text: str) -> SettingValue | None:
    """Labels hold Python's words for values."""
    if text.isdecimal() and len(text) < 16:
        return int(text)
    words: dict[str, SettingValue | None] = {"True": True, "False": False, "None": None}
    return words.get(text, text)


def _speculation(method: Any, k: Any, draft_model: Any = None) -> Drafter | None:
    if not (method or _size(k)):
        return None
    name = _text(str(method).lower()) if method else None
    return Drafter(method=name, k=_size(k), draft_model=_text(draft_model))


def _size(value: Any) -> int | None:
    """A count of at least 1 that JSON holds exactly; None for anything else."""
    return int(value) if type(value) in (int, float) and 1 <= value < 2**53 else None


def _text(value: Any) -> str | None:
    return plain(value, 200) if isinstance(value, str) and value else None
