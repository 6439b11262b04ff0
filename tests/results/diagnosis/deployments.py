"""Synthetic run folders with metrics pages in the engines' own names, whose times are stated and not measured."""

from typing import NamedTuple

from loadgen import load_run
from loadgen.engines.prometheus import PageReader
from loadgen.results.folder.metrics import MetricsWriter
from tests.results.report.folders import ns, record, write_run

SECONDS, PER_S, PROMPT, OUTPUT = 20, 5, 1000, 21


class Each(NamedTuple):
    """A histogram to which every request adds so many samples of this value."""

    value: float
    times: float = 1


def page_at(series, t):
    """A name that ends in `_total` grows by its value for each request. Any other number is a gauge."""
    lines, requests = [], PER_S * t
    for key, value in series.items():
        name, brace, labels = key.partition("{")
        value = value(t) if callable(value) else value
        if isinstance(value, Each):
            count = requests * value.times
            lines += [f"{name}_sum{brace}{labels} {count * value.value}", f"{name}_count{brace}{labels} {count}"]
        elif value is not None:
            lines.append(f"{key} {value * requests if name.endswith('_total') else value}")
    return "\n".join(lines)


def write_metrics(path, workers):
    """By `host` or `role=host`: its series, or a function from the time to its page, which is None while it is down."""
    writer = MetricsWriter()
    for name, series in workers.items():
        role, _, host = name.rpartition("=")
        url, reader = f"http://{host}/metrics", PageReader()
        writer.announce(url, role or None)
        for t in range(SECONDS + 1):
            if (page := series(t) if callable(series) else page_at(series, t)) is None:
                writer.gap(url, ns(t), "cannot connect", refused=True)
            else:
                writer.sample(url, ns(t), *reader.read(page.encode()))
    (path / "metrics.jsonl.gz").write_bytes(writer.take())


def steady(ttft, **more):
    return [record(n / PER_S, ttft, tokens=OUTPUT, session=n % 10, **more) for n in range(PER_S * SECONDS)]


def summary_of(path, records, workers, **options):
    write_run(path, records, events=[("end", SECONDS, {})], **{"duration": SECONDS, "url": "http://front"} | options)
    write_metrics(path, workers)
    return load_run(path).summary


def _prefixed(prefix, series, more):
    return {prefix + name: value for name, value in (series | (more or {})).items()}


def _timed(ttft, queue, prefill, prefill_name="request_prefill_time_seconds"):
    times = {"time_to_first_token_seconds": ttft, "request_queue_time_seconds": queue, prefill_name: prefill}
    return {name: Each(seconds) for name, seconds in times.items() if seconds is not None}


def vllm(frontend=0.01, queue=0.0, prefill=0.02, running=1, waiting=0, kv=0.1, output=OUTPUT, more=None, **cache):
    labels = ",".join(f'{name}="{value}"' for name, value in ({"kv_cache_size_tokens": 100_000} | cache).items())
    series = {"num_requests_running": running, "num_requests_waiting": waiting, "kv_cache_usage_perc": kv}
    series |= {"prompt_tokens_total": PROMPT, "generation_tokens_total": output, "request_success_total": 1}
    series |= {"inter_token_latency_seconds": Each(0.01, output - 1), f"cache_config_info{{{labels}}}": 1}
    return _prefixed("vllm:", series | _timed(frontend + queue + prefill, queue, prefill), more)


def trtllm(queue=0.0, prefill=0.02, running=1, waiting=0, kv=0.1, more=None):
    series = {"num_requests_running": running, "num_requests_waiting": waiting, "kv_cache_utilization": kv}
    return _prefixed("trtllm_", series | {"request_success_total": 1} | _timed(queue + prefill, queue, prefill), more)


def atom(queue=0.0, prefill=0.02, waiting=0, waiting_kv=0, more=None):
    states = {"running": 1, "waiting": waiting, "waiting_kv": waiting_kv}
    series = {f'scheduler_requests{{dp_rank="0",state="{state}"}}': count for state, count in states.items()}
    return _prefixed("atom:", series | _timed(queue + prefill, queue, prefill, "ttft_forward_to_output_seconds"), more)


def sglang(ttft=None, queue=0.0, kv=0.1, more=None, **stages):
    series = {f'per_stage_req_latency_seconds{{stage="{name}"}}': Each(seconds) for name, seconds in stages.items()}
    series |= {"queue_time_seconds": Each(queue), "num_running_reqs": 1, "num_queue_reqs": 0, "token_usage": kv}
    series |= {"num_requests_total": 1, "time_to_first_token_seconds": ttft and Each(ttft)}
    return _prefixed("sglang:", series, more)


def dynamo(ttft, more=None):
    series = {"frontend_time_to_first_token_seconds": Each(ttft), "frontend_active_requests": 4}
    return _prefixed("dynamo_", series | {'frontend_stage_duration_seconds{stage="preprocess"}': Each(0.01)}, more)
