"""One thing to try against each cause, in the engine's own flags."""

from loadgen.results.diagnosis.schema import LimitCode

ANY_ENGINE = ""
REMEDIES: dict[LimitCode, dict[str, str]] = {
    "client": {ANY_ENGINE: "give the client more cores or more --procs"},
    "errors": {ANY_ENGINE: "read the server's log from the time of the first error"},
    "no_prefix_cache": {
        "vllm": "--enable-prefix-caching",
        "sglang": "drop --disable-radix-cache",
        "trtllm": "kv_cache_config.enable_block_reuse: true",
        ANY_ENGINE: "switch prefix caching on",
    },
    "eviction": {
        "vllm": "add a host tier with --kv-offloading-size",
        "sglang": "add a host tier with --enable-hierarchical-cache",
        "trtllm": "add a host tier with kv_cache_config.host_cache_size",
        ANY_ENGINE: "give the KV cache more memory, or a host tier",
    },
    "routing": {ANY_ENGINE: "route by session, as with the routers' --policy consistent_hash or manual"},
    "queueing": {
        "vllm": "raise --max-num-seqs if KV has room, else add a worker",
        "sglang": "raise --max-running-requests if KV has room, else add a worker",
        "trtllm": "raise max_batch_size if KV has room, else add a worker",
        ANY_ENGINE: "raise the batch limit if KV has room, else add a worker",
    },
    "network": {ANY_ENGINE: "measure again without the router, or from a host nearer to the server"},
    "transfer": {ANY_ENGINE: "check that KV moves over RDMA or NVLink, and that the decode workers have room for it"},
    "frontend": {
        "vllm": "render and tokenize in more processes with --api-server-count",
        "sglang": "tokenize in more processes with --tokenizer-worker-num",
        ANY_ENGINE: "give the frontend more processes or faster cores",
    },
    "prefill": {
        "vllm": "raise --max-num-batched-tokens",
        "sglang": "raise --chunked-prefill-size",
        "trtllm": "raise max_num_tokens",
        ANY_ENGINE: "prefill in larger chunks, or on more GPUs",
    },
    "decode": {
        "vllm": "speculate with --speculative-config, or raise --tensor-parallel-size",
        "sglang": "speculate with --speculative-algorithm, or raise --tp-size",
        "trtllm": "speculate with speculative_config, or raise tensor_parallel_size",
        ANY_ENGINE: "use speculative decoding, or more GPUs for each request",
    },
}


def remedy(code: LimitCode, engine: str | None) -> str | None:
    known = REMEDIES.get(code, {})
    return known.get(engine or ANY_ENGINE) or known.get(ANY_ENGINE)
