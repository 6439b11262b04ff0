"""Workers that are slow, overloaded or dead, in runs whose times are stated."""

import pytest

from tests.results.diagnosis.deployments import OUTPUT, PER_S, SECONDS, page_at, summary_of, vllm
from tests.results.report.folders import record


def stepping(batch_at, step_s_of, requests=10):
    """A worker whose step depends on its batch, which changes each second."""

    def page(t):
        batches = [batch_at(each) for each in range(t)]
        steps = sum(batch / step_s_of(batch) for batch in batches)
        lines = {"inter_token_latency_seconds_sum": sum(batches), "inter_token_latency_seconds_count": steps}
        lines |= {"num_requests_running": min(batch_at(t - 1), batch_at(t)), "request_success_total": requests * t}
        return "\n".join(f"vllm:{name} {value}" for name, value in lines.items())

    return page


def line(fixed_ms, each_ms):
    return lambda batch: (fixed_ms + each_ms * batch) / 1000


def around(mean):
    return lambda t: mean * (0.75, 1.25)[t // 5 % 2]


@pytest.mark.parametrize(
    ("one", "other", "verdict"),
    [
        (stepping(lambda _: 2, line(2, 10)), stepping(lambda _: 1, line(2, 10)), "an overloaded worker"),
        (stepping(around(24), line(2, 1)), stepping(around(8), line(2, 1)), "an overloaded worker"),
        (stepping(lambda _: 1, line(6, 30)), stepping(lambda _: 1, line(2, 10)), "a slow worker"),
        # Under a rate, a slow worker has the larger batch because it is slow.
        (stepping(around(24), line(30, 0.3)), stepping(around(8), line(10, 0.1)), "a slow worker"),
        (stepping(around(9), line(10, 0.1)), stepping(around(8), line(10, 0.1)), None),
        (vllm(prefill=0.4, more={"prompt_tokens_total": 2000}), vllm(prefill=0.2), "an overloaded worker"),
        (vllm(prefill=0.4), vllm(prefill=0.2), "a slow worker"),
    ],
)
def test_a_worker_is_slow_only_if_its_load_does_not_explain_it(tmp_path, one, other, verdict):
    role = "" if callable(one) else "prefill="
    limit = summary_of(tmp_path, [record()], {f"{role}one": one, f"{role}other": other})["limited_by"]
    named = [cause["reason"].partition(":")[0] for cause in (limit, *limit["others"]) if cause["code"] == "worker"]
    assert named == [verdict] * bool(verdict)


def worker(down=(), started_again=None, share=0.5):
    series = {"vllm:request_success_total": share, "vllm:num_requests_waiting": 0}

    def page(t):
        began = started_again if started_again is not None and t >= started_again else 0
        return None if t in down else f"{page_at(series, t - began)}\nprocess_start_time_seconds {began}"

    return page


def load(failing=(0, 0), cold=(0, 0), cached=960, error="reset"):
    """Every other request fails in one span of time. In another, all are slow, and each stream's first one misses."""
    blocks = dict.fromkeys(("hit_blocks", "total_blocks", "framed_blocks", "reusable_blocks"), 15)
    for n in range(PER_S * SECONDS):
        t = n / PER_S
        own = {"error": error if n % 2 and failing[0] <= t < failing[1] else None, "cached_tokens": cached}
        if cold[0] <= t < cold[1]:
            own |= {"ttft": 1, "cached_tokens": cached and (0 if t < cold[0] + 2 else cached)}
        yield record(t, **{"ttft": 0.05} | own, itl=0.001, tokens=OUTPUT, session=n % 10, block_size=64, **blocks)


def test_a_restart_is_given_with_its_time_and_all_that_it_cost(tmp_path):
    summary = summary_of(tmp_path, load((5.4, 8), (8, 12)), {"a": worker(), "b": worker((6, 7), 8)})
    expected = {"url": "http://b", "role": None, "at_s": 5.47, "back_s": 8, "restarted": True, "lost_requests": 7}
    assert summary["outages"] == [pytest.approx(expected | {"recovery_s": 6.53, "prefilled_again_tokens": 9600})]
    limit = summary["limited_by"]
    assert limit["code"] == "worker" and "7 request(s) were lost" in limit["reason"]
    assert not {"eviction", "routing"} & {cause["code"] for cause in limit["others"]}


@pytest.mark.parametrize(
    ("records", "workers", "first", "expected"),
    [
        # A router hid the failures, and the worker came back cold.
        (load(cold=(13, 16)), [worker(), worker(range(4, 13), 13)], "worker", {"at_s": 4, "recovery_s": 12}),
        (load((5.4, 6)), [worker(started_again=6)], "worker", {"lost_requests": 2, "back_s": 6}),
        (load((5, 99)), [worker(), worker(range(6, 99))], "worker", {"back_s": None, "recovery_s": None}),
        (load((19.4, 99)), [worker(), worker([20])], "worker", {"lost_requests": 2}),
        (load((5, 99)), [worker(range(6, 99))], "errors", {"lost_requests": 38}),
        (load((5, 6), cached=None), [worker((6, 7), 8)], "worker", {"prefilled_again_tokens": None}),
        (load(), [worker(), worker(range(6, 12))], None, None),
        (load(), [worker(), worker(range(6))], None, None),
    ],
)
def test_deaths_and_what_only_looks_like_one(tmp_path, records, workers, first, expected):
    summary = summary_of(tmp_path, records, dict(zip("ab", workers, strict=False)))
    found = [{name: outage[name] for name in expected or ()} for outage in summary["outages"]]
    assert found == ([pytest.approx(expected)] if expected else [])
    assert summary["limited_by"]["code"] == (first or "unknown")


def test_two_deaths_at_once_count_each_request_once(tmp_path):
    summary = summary_of(tmp_path, load((5.4, 8), (8, 12)), dict.fromkeys("ab", worker((6, 7), 8)))
    totals = [sum(each[name] for each in summary["outages"]) for name in ("lost_requests", "prefilled_again_tokens")]
    assert totals == [7, 9600]
