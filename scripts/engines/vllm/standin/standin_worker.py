"""A vLLM worker whose forward pass, drafter and KV copies are stand-ins. Everything above the worker is vLLM's own.

STANDIN_STEP_MS (5) and STANDIN_PREFILL_TPS (200000) set a step's time.
STANDIN_WINDOW=N adds three sliding-window layers to the one full layer: a hybrid KV cache.
STANDIN_REPLY=TEXT is what every reply says, over and over.
STANDIN_REAL=1 decodes greedily with the real weights, through transformers, with one private cache a request.
Drafts are accepted at the rates that vLLM resolved from its synthetic settings, else at 50% a position.
"""

import os
import random
import time
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

STEP_S = float(os.environ.get("STANDIN_STEP_MS", 5)) / 1000
PREFILL_TPS = float(os.environ.get("STANDIN_PREFILL_TPS", 200_000))
WINDOW = int(os.environ.get("STANDIN_WINDOW", 0))
TOKEN_BYTES, COPY_BYTES_PER_S = 128, 1e8  # what a copy to or from the host is reported as
WORDS = " the quick brown fox jumps over the lazy dog and then reads the next line of this file"


@dataclass
class Request:
    tokens: list[int]
    prompt_length: int
    past: Any = None


class Worker(WorkerBase):
    def load_model(self, **_: Any) -> None:
        tokenizer = AutoTokenizer.from_pretrained(self.model_config.tokenizer)
        self.words: list[int] = tokenizer.encode(os.environ.get("STANDIN_REPLY", WORDS), add_special_tokens=False)
        self.real = None
        if os.environ.get("STANDIN_REAL"):
            self.real = AutoModelForCausalLM.from_pretrained(self.model_config.model, dtype=torch.float32)
        self.requests: dict[str, Request] = {}
        self.drafting: list[str] = []
        self.rates: list[float] = []
        if spec := self.speculative_config:
            halving = [0.5 ** (position + 1) for position in range(spec.num_speculative_tokens)]
            self.rates = spec.synthetic_acceptance_rates or halving

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        block_size = self.cache_config.block_size
        spec = AttentionSpec(block_size=block_size, num_kv_heads=1, head_size=32, dtype=torch.bfloat16)
        layers = {"model.layers.0.attn": FullAttentionManager.layer_config(spec)}
        if WINDOW:
            for layer in 1, 2, 3:
                layers[f"model.layers.{layer}.attn"] = SlidingWindowManager.layer_config(spec, sliding_window=WINDOW)
        return layers

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBNHC"]

    def determine_available_memory(self) -> int:
        return 1 << 28  # never allocated; --num-gpu-blocks-override sets the size

    def compile_or_warm_up_model(self) -> CompilationTimes:
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def _nothing(self, *_: Any, **__: Any) -> None:
        pass

    init_device = initialize_from_config = reset_encoder_cache = execute_dummy_batch = probe_forward = _nothing
    get_kv_connector_handshake_metadata = notify_kv_cache_ready = update_max_model_len = _nothing

    def take_draft_token_ids(self) -> DraftTokenIds:
        return DraftTokenIds(self.drafting, [[100] * len(self.rates) for _ in self.drafting])

    def execute_model(self, step: Any) -> ModelRunnerOutput:
        began, cached = time.monotonic(), step.scheduled_cached_reqs
        for name in step.finished_req_ids:
            self.requests.pop(name, None)
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for new in step.scheduled_new_reqs:
            self.requests[new.req_id] = Request(list(new.prefill_token_ids), len(new.prompt_token_ids))
            computed[new.req_id] = new.num_computed_tokens
        names = list(step.num_scheduled_tokens)
        sampled = [self._sample(step, name, computed[name]) for name in names]
        self.drafting = [name for name, tokens in zip(names, sampled, strict=True) if tokens]
        if names:
            ends = began + STEP_S + step.total_num_scheduled_tokens / PREFILL_TPS
            time.sleep(max(0, ends - time.monotonic()))
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled, kv_connector_output=self._offload(step))

    def _sample(self, step: Any, name: str, computed: int) -> list[int]:
        request = self.requests[name]
        if computed + step.num_scheduled_tokens[name] < len(request.tokens):
            return []  # part of a chunked prefill
        drafts, draw = len(step.scheduled_spec_decode_tokens.get(name, ())), random.random()
        accepted = sum(draw < rate for rate in self.rates[:drafts])
        return [self._next(request) for _ in range(1 + accepted)]

    def _next(self, request: Request) -> int:
        tokens = request.tokens
        if self.real is None:
            tokens.append(self.words[(len(tokens) - request.prompt_length) % len(self.words)])
            return tokens[-1]
        with torch.no_grad():
            unseen = torch.tensor([tokens if request.past is None else tokens[-1:]])
            out = self.real(unseen, past_key_values=request.past, use_cache=True, logits_to_keep=1)
        request.past = out.past_key_values
        tokens.append(int(out.logits[0, -1].argmax()))
        return tokens[-1]

    def _offload(self, step: Any) -> KVConnectorOutput | None:
        """With --kv-offloading-size, every copy to or from the host is done at once."""
        if (jobs := step.kv_connector_metadata) is None:
            return None
        from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata

        done = OffloadingWorkerMetadata(dict.fromkeys([*jobs.load_jobs, *jobs.store_jobs], 1), ready_ranks={0})
        for stats, moved in (done.transfer_stats.load, jobs.load_jobs), (done.transfer_stats.store, jobs.store_jobs):
            for job in moved.values():
                size = len(job.src_spec.block_ids) * self.cache_config.block_size * TOKEN_BYTES
                stats.record(size, size / COPY_BYTES_PER_S)
        loaded = {job.req_id for job in jobs.load_jobs.values() if not job.sync}
        return KVConnectorOutput(finished_recving=loaded, kv_connector_worker_meta=done)
