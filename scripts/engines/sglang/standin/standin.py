"""`python -m standin ARGS` is `python -m sglang.launch_server ARGS` with attention skipped, so long prompts are cheap.

It also gives the index kernels that chain (top-k 1) speculation needs, in torch. The text that comes out is noise.
The patches are made on import, because SGLang's child processes import this module again.
"""

import runpy
from collections.abc import Callable, Iterator
from typing import Any

import sitecustomize
import torch
from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend as Native
from sglang.srt.speculative.draft_utils import DraftBackendFactory
from torch import Tensor


def attend(self: Native, q: Tensor, k: Tensor, v: Tensor, layer: Any, *_: Any, **__: Any) -> Tensor:
    return q.new_zeros((q.shape[0], layer.tp_q_head_num * layer.v_head_dim))


class DraftSteps:
    def __init__(self, runner: Any, steps: int) -> None:
        self.attn_backends = [Native(runner) for _ in range(steps)]

    def init_forward_metadata(self, forward_batch: Any) -> None:
        pass


def decode_backend(factory: DraftBackendFactory) -> DraftSteps | None:
    if factory.speculative_num_steps <= 1:
        return None
    return DraftSteps(factory.draft_model_runner, factory.speculative_num_steps)


def draft_extend_backend(factory: DraftBackendFactory) -> Native:
    return Native(factory.draft_model_runner)


Native.forward_extend = Native.forward_decode = attend
DraftBackendFactory.create_decode_backend = decode_backend
DraftBackendFactory.create_draft_extend_backend = draft_extend_backend


def kernel(function: Callable[..., None]) -> None:
    sitecustomize.KERNELS[f"sgl_kernel.{function.__name__}"] = function


def spans(rows: Tensor, starts: Tensor, ends: Tensor) -> Iterator[tuple[tuple[int, slice], slice]]:
    """Each request's place in the pool, and in the flat list of locations."""
    at = 0
    for row, start, end in zip(rows.tolist(), starts.tolist(), ends.tolist(), strict=True):
        yield (row, slice(start, end)), slice(at, at + end - start)
        at += end - start


@kernel
def assign_req_to_token_pool_cpu(
    rows: Tensor, pool: Tensor, starts: Tensor, ends: Tensor, locs: Tensor, _: int
) -> None:
    for there, here in spans(rows, starts, ends):
        pool[there] = locs[here].to(pool.dtype)


@kernel
def assign_extend_cache_locs_cpu(
    rows: Tensor, pool: Tensor, starts: Tensor, ends: Tensor, locs: Tensor, _: int
) -> None:
    for there, here in spans(rows, starts, ends):
        locs[here] = pool[there]


@kernel
def assign_draft_cache_locs_contiguous_cpu(
    rows: Tensor, pool: Tensor, lens: Tensor, locs: Tensor, _: int, topk: int, steps: int
) -> None:
    for there, here in spans(rows, lens, lens + topk * steps):
        locs[here] = pool[there]


@kernel
def copy_all_layer_kv_cache_cpu(*_: Any) -> None:
    """Nothing reads the cache's contents."""


@kernel
def fill_bonus_tokens_cpu(tokens: Tensor, lens: Tensor, out: Tensor, stride: int) -> None:
    out.copy_(tokens.reshape(-1)[torch.arange(len(lens)) * stride + lens - 1])


@kernel
def build_tree_kernel_efficient_cpu(
    _parents: Tensor,
    _selected: Tensor,
    lens: Tensor,
    _mask: Tensor,
    positions: Tensor,
    index: Tensor,
    following: Tensor,
    sibling: Tensor,
    topk: int,
    _steps: int,
    width: int,
    _mode: int,
) -> None:
    if topk != 1:
        raise NotImplementedError("the stand-in drafts chains, not trees")
    steps = torch.arange(width)
    positions.copy_((lens[:, None] + steps).reshape(-1))
    index.copy_(torch.arange(index.numel()).view_as(index))
    following.copy_(torch.where(steps + 1 < width, steps + 1, -1).expand_as(following))
    sibling.fill_(-1)


@kernel
def verify_tree_greedy_cpu(
    predicts: Tensor,
    accept_index: Tensor,
    accept_token_num: Tensor,
    candidates: Tensor,
    retrive_index: Tensor,
    target_predict: Tensor,
    **_: Any,
) -> None:
    right = (candidates[:, 1:] == target_predict[:, :-1]).int().cumprod(1).sum(1)
    predicts.view(-1)[: target_predict.numel()] = target_predict.reshape(-1)
    accept_token_num.copy_(right)
    width = accept_index.shape[1]
    accept_index.copy_(torch.where(torch.arange(width) <= right[:, None], retrive_index[:, :width], -1))


if __name__ == "__main__":
    runpy.run_module("sglang.launch_server", run_name="__main__")
