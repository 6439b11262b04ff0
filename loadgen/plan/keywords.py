"""The keywords of the public functions, for editors and type checkers. Each is a flag of the same name."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

Count = int | str  # 16000 or "16k"
Time = float | str  # seconds, or "15m"
Share = float | str  # 0.05 or "5%"
Place = str | os.PathLike[str]
Texts = str | Sequence[str]


class WorkloadOptions(TypedDict, total=False):
    """What a measured run and a predicted one both take."""

    traces: Place | Sequence[Place] | None
    max_context_length: Count | None
    max_traces: Count | None
    block_size: Count | None
    time_unit: str | None
    session_input: str | None
    log_prefix: str | None
    seed: int
    isl: Count | None
    osl: Count
    shared_prefix: Count
    rate: float | None
    arrival: str
    burst: Count
    affinity: Texts
    duration: Time
    grace: Time
    requests: Count | None
    warmup: Count
    start: str | Sequence[float]
    speedup: float
    idle_cap: Time
    gpus: int | None
    gpu_price: float | None
    slo: Texts
    out: Place | None


class RunOptions(WorkloadOptions, total=False):
    """The options of a run that sends load, but for `conc`."""

    url: Texts | None
    serve: Texts | None
    serve_host: str
    shuffle: bool
    query: str | None
    ca_file: Place | None
    https_proxy: bool
    model: str | None
    endpoint: str
    header: Mapping[str, str] | Texts
    extra_body: Mapping[str, Any] | str
    wait: Time
    request_timeout: Time | None
    skip_preflight: bool
    warmup_timeout: Time
    cancel_rate: Share
    failure_limit: Share
    failure_rule: str
    failure_pause: Time
    procs: int | None
    tasks: int | None
    join_timeout: Time
    tokenizer: Place | None
    apply_chat_template: bool
    tools: bool
    chat_template: Place | None
    chat_template_kwargs: Mapping[str, Any] | str
    thinking: bool | str | None
    corpus: Place | None
    metrics: Texts
    no_metrics: bool
    require_metrics: bool
    flush_cache: bool
    scrape_interval: Time
    golden: str | None
    k: int | None
    recipe: Place | None
    model_prefix: str | None
    golden_dir: Place | None
    canary: bool
    server_profiler: bool
    profiler_window: Sequence[Time] | str | None
    power: bool | Texts
    until_ci: Share | None
    prometheus_port: int | None
    prometheus_host: str


class RoundsOptions(RunOptions, total=False):
    """The options of `ab`, which `tune` takes too."""

    margin: Share
    budget: Time
    round: Time | None
    resume: bool


class WhatIfOptions(WorkloadOptions, total=False):
    """The options of a prediction."""

    cache_tokens: Count
    host_tokens: Count
    host_rate: Count
    max_batch: Count
    chunk_tokens: Count
    long_prefill_tokens: Count
    workers: int
    prefill_workers: int
    transfer_rate: Count
    router: str
    acceptance: float
