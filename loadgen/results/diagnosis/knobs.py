"""The engines' flags that a remedy turns: what each is set to now, and the command with one of them changed."""

import re
from typing import NamedTuple

from loadgen.engines.identity import Server, SettingValue
from loadgen.plan.command import PORT, ServerCommand

FLAGS: dict[str, dict[str, tuple[str, str]]] = {
    "vllm": {
        "batch": ("--max-num-seqs", "scheduler.max_num_seqs"),
        "chunk": ("--max-num-batched-tokens", "scheduler.max_num_batched_tokens"),
        "kv_blocks": ("--num-gpu-blocks-override", "cache.num_gpu_blocks_override"),
        "kv_size": ("--kv-cache-memory-bytes", "cache.kv_cache_memory_bytes"),
        "memory_share": ("--gpu-memory-utilization", "cache.gpu_memory_utilization"),
        "kv_dtype": ("--kv-cache-dtype", "cache.cache_dtype"),
        "host_size": ("--kv-offloading-size", "cache.kv_offloading_size"),
        "frontends": ("--api-server-count", "parallel.api_server_count"),
        "speculation": ("--speculative-config", ""),
        "gpus": ("--tensor-parallel-size", ""),
    },
    "sglang": {
        "batch": ("--max-running-requests", "max_running_requests"),
        "chunk": ("--chunked-prefill-size", "chunked_prefill_size"),
        "kv_size": ("--max-total-tokens", "max_total_tokens"),
        "memory_share": ("--mem-fraction-static", "mem_fraction_static"),
        "kv_dtype": ("--kv-cache-dtype", "kv_cache_dtype"),
        "host_tier": ("--enable-hierarchical-cache", "enable_hierarchical_cache"),
        "host_size": ("--hicache-size", "hicache_size"),
        "host_ratio": ("--hicache-ratio", "hicache_ratio"),
        "frontends": ("--tokenizer-worker-num", "tokenizer_worker_num"),
        "speculation": ("--speculative-algorithm", ""),
        "gpus": ("--tp-size", ""),
    },
    "trtllm": {
        "batch": ("--max_batch_size", ""),
        "chunk": ("--max_num_tokens", ""),
        "speculation": ("speculative_config", ""),
        "gpus": ("--tp_size", ""),
    },
    "atom": {
        "batch": ("--max-num-seqs", ""),
        "chunk": ("--max-num-batched-tokens", ""),
        "memory_share": ("--gpu-memory-utilization", ""),
        "speculation": ("--method", ""),
        "gpus": ("--tensor-parallel-size", ""),
    },
    "llamacpp": {"batch": ("--parallel", "")},
}
"""By engine and knob: its flag, and its name among the settings that the engine tells."""
Changes = dict[str, str | bool]
"""By flag: its new value, True for a switch to add, and False for one to drop."""


class EngineKnobs(NamedTuple):
    """One engine's knobs, as it describes itself and as its command sets them."""

    server: Server | None
    command: ServerCommand | None

    @property
    def engine(self) -> str:
        return (self.server and self.server["engine"]) or ""

    def flag(self, knob: str) -> str:
        """Empty if this engine has none."""
        return FLAGS.get(self.engine, {}).get(knob, ("", ""))[0]

    def value(self, knob: str) -> SettingValue | None:
        if self.server is None or not (flag := self.flag(knob)):
            return None
        stated = self.server["settings"].get(FLAGS[self.engine][knob][1])
        if stated is not None or self.command is None:
            return stated
        words = [part for word in self.command.words for part in (word.split("=", 1) if word[:1] == "-" else [word])]
        values = [after for word, after in zip(words, [*words[1:], ""], strict=True) if _is_flag(word, flag)]
        return values[-1] if values else None

    def number(self, knob: str) -> float:
        """0 if it is unknown or not set."""
        text = str(self.value(knob))
        return float(text) if re.fullmatch(r"\d{1,15}(\.\d+)?", text) else 0


def changed(command: ServerCommand, changes: Changes) -> ServerCommand | None:
    """None if the server's own command is text within a word, as after `sh -c`, where a new flag would not reach it."""
    if any(PORT in word and " " in word for word in command.words):
        return None
    words, skip = [], False
    for word in command.words:
        flag = next((flag for flag in changes if _is_flag(word.partition("=")[0], flag)), None)
        if flag is None and not skip:
            words.append(word)
        skip = flag is not None and isinstance(changes[flag], str) and "=" not in word
    for flag, value in changes.items():
        words += [flag, value] if isinstance(value, str) else [flag] * value
    return command._replace(words=tuple(words))


def _is_flag(word: str, flag: str) -> bool:
    return word.replace("_", "-") == flag.replace("_", "-")
