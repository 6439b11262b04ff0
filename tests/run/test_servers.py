"""What a run learns from the engines behind it, and asks of them."""

import json

import pytest

from tests.support import SMALL, SMOL, Mock, cli, growing, replay, simulator

FEW = [*SMALL, "--requests", 12]


def vllm_page(more="", ranks=1, caching=True):
    lines = [f'vllm:num_requests_running{{engine="{rank}"}} 0' for rank in range(ranks)]
    return "\n".join([*lines, f'vllm:cache_config_info{{enable_prefix_caching="{caching}"}} 1', more])


def with_cached(cached_of):
    def answer(exchange):
        exchange.stream(prompt_tokens_details={"cached_tokens": cached_of(exchange)})

    return answer


def test_the_run_names_what_it_measured(tmp_path):
    with simulator("--dialect", "sglang", "--k", 3, "--acceptance", 2, "--cache-tokens", 50_000) as url:
        ran = replay(tmp_path, url, *FEW)
    server = json.loads((tmp_path / "run.json").read_text())["servers"][0]
    assert (server["engine"], server["gpu_kv_tokens"], server["speculation"]["k"]) == ("sglang", 50_000, 3)
    line = "sglang simulated, simulated, GPU KV 50,000 tokens, eagle K=3"
    assert line in ran.done.stdout and line in (tmp_path / "report.html").read_text()


def test_the_tokenizer_and_the_true_window_come_from_server_info(tmp_path, model_files):
    model_files(SMOL)
    path = f"/elsewhere/hub/models--{SMOL.replace('/', '--')}/snapshots/1"
    with Mock(pages={"/server_info": {"model_path": path, "max_req_input_len": 100}}) as mock:
        ran = replay(tmp_path, mock.url, *FEW)
    assert json.loads((tmp_path / "run.json").read_text())["setup"]["tokenizer"]["name"] == SMOL
    assert "context window of 100 tokens" in ran.warnings


def test_sessions_are_pinned_to_ranks(tmp_path):
    traces = growing(tmp_path / "traces", turns=3, blocks=2, step=1)
    with Mock(pages={"/metrics": vllm_page(ranks=2)}) as mock:
        ran = replay(
            tmp_path / "run", mock.url, "--traces", traces, "--conc", 4, "--requests", 24, "--affinity", "rank"
        )
    ranks = {headers["x-request-id"]: headers["x-data-parallel-rank"] for headers, _ in mock.load()}
    assert {(r["lane"], ranks[r["request_id"]]) for r in ran.records("profile")} == set(enumerate("0101"))
    with Mock() as mock:
        ran = replay(tmp_path / "none", mock.url, *FEW, "--affinity", "rank", valid=False)
    assert "shows no data-parallel ranks" in ran.summary["invalid_explanations"]["preflight"]


@pytest.mark.parametrize("dialect", ["vllm", "sglang"])
def test_each_point_starts_with_an_empty_cache(tmp_path, dialect):
    flags = ["--isl", 1000, "--shared-prefix", 900, "--osl", 2, "--conc", "1,2", "--requests", 4, "--flush-cache"]
    with simulator("--dialect", dialect) as url:
        cli("replay", "--url", url, "--out", tmp_path, *flags)
    for point in tmp_path.glob("conc_*"):
        records = map(json.loads, (point / "requests.jsonl").read_text().splitlines())
        assert min(record["cached_tokens"] for record in records if record["phase"] == "profile") == 0
    assert len(list(tmp_path.glob("conc_*"))) == 2


def test_a_cache_that_cannot_be_emptied_is_said_so(tmp_path):
    def absent(exchange):
        exchange.whole(404, "no route")

    routes = dict.fromkeys(["/reset_prefix_cache?reset_external=true", "/reset_prefix_cache"], absent)
    with Mock(pages={"/metrics": vllm_page(), "/engine/flush_cache": absent, **routes}) as mock:
        assert "VLLM_SERVER_DEV_MODE=1" in replay(tmp_path, mock.url, *FEW, "--flush-cache").warnings


def test_a_page_with_no_engine_series_is_no_metrics(tmp_path):
    with Mock(pages={"/metrics": "http_requests_total 1\n"}) as mock:
        ran = replay(tmp_path, mock.url, *FEW, "--require-metrics", valid=False)
    assert "--disable-log-stats" in ran.summary["invalid_explanations"]["metrics_missing"]


def test_a_prefix_cache_that_is_off_is_the_named_cause(tmp_path):
    with Mock(with_cached(lambda _: 0), {"/metrics": vllm_page(caching=False)}) as mock:
        ran = replay(tmp_path / "run", mock.url, "--traces", growing(tmp_path / "t"), "--conc", 2, "--requests", 12)
    lost = ran.summary["cache"]["lost_tokens"]
    assert ran.summary["limited_by"]["code"] == "no_prefix_cache" and lost["caching_off"] > lost["evicted"] == 0


@pytest.mark.parametrize("roles", [("prefill=", "decode="), ("", "")])
def test_transferred_kv_is_no_cache_hit(tmp_path, roles):
    prompts = []

    def worker(decode):
        def page(exchange):
            sent, generated = (sum(prompts), 8 * len(prompts)) if decode else (0, len(prompts))
            sources = {"local_compute": sum(prompts) - sent, "local_cache_hit": 0, "external_kv_transfer": sent}
            lines = [f'vllm:prompt_tokens_by_source_total{{source="{name}"}} {n}' for name, n in sources.items()]
            lines += [f"vllm:prompt_tokens_total {sum(prompts)}", f"vllm:generation_tokens_total {generated}"]
            exchange.whole(200, "\n".join(lines))

        return Mock(pages={"/metrics": page})

    def cached(exchange):
        prompts.append(exchange.words())
        return prompts[-1] - 1

    with worker(False) as prefill, worker(True) as decode, Mock(with_cached(cached)) as frontend:
        ran = replay(tmp_path, frontend.url, *FEW, "--metrics", f"{roles[0]}{prefill.url},{roles[1]}{decode.url}")
    engines = ran.summary["engines"]
    assert {each["url"]: each["role"] for each in engines["workers"]} == {
        f"{prefill.url}/metrics": "prefill",
        f"{decode.url}/metrics": "decode",
    }
    assert engines["totals"]["prompt_tokens"] == ran.summary["tokens"]["input_total"]
    assert ran.summary["cache"]["actual_hit"] == 0 and ("were inferred" in ran.warnings) == (not roles[0])


def test_roles_are_given_to_all_workers_or_none(refused):
    assert "every URL its role" in refused("replay", "--metrics", "prefill=a:1,b:1")
    assert "not one of prefill" in refused("replay", "--metrics", "prefil=a:1")


def test_a_hit_rate_above_the_ideal_is_reported(tmp_path):
    with Mock(with_cached(lambda exchange: exchange.words() // 2)) as mock:
        ran = replay(tmp_path, mock.url, "--isl", 2000, "--osl", 30, "--conc", 1, "--requests", 4)
    assert "above the ideal" in ran.warnings
