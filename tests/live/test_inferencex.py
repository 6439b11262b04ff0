"""InferenceX's own job, aggregation, validation and power audit, unmodified, on loadgen's output.

LIVE_INFERENCEX names a checkout of SemiAnalysisAI/InferenceX at 843c625. The simulator stands in for the engine,
synthetic sessions in a scratch hub cache for the published corpus, and a script whose readings rise and fall for
nvidia-smi. In the last test the engine is real vLLM with a host tier, and the sessions are real.
"""

import json
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from loadgen.workload.prompt.tokenizer import locate
from tests.live.common import LOADGEN, TOKENIZER, Json, expect, run, simulator, small_traces
from tests.live.real_engine import MAX_CONTEXT, SMALL, Case

pytestmark = pytest.mark.inferencex
JOB = """
source benchmarks/benchmark_lib.sh
AIPERF_CLI="$LOADGEN" AIPERF_PYTHON="$PYTHON"
TRACE_SOURCE_FLAG="--public-dataset semianalysis_cc_traces_weka_062126"
mkdir -p "$RESULT_DIR"
build_replay_cmd "$RESULT_DIR"
REPLAY_CMD+=" --apply-chat-template"
run_agentic_replay_and_write_outputs "$RESULT_DIR"
"""
NVIDIA_SMI = """#!/bin/bash
rows() {
    for gpu in 0 1; do
        watts=$((200 + 100 * gpu + 40 * ($(date +%s) % 5)))
        case "$*" in
            *timestamp*) echo "$(date '+%Y/%m/%d %H:%M:%S.%3N'), $gpu, $watts W" ;;
            *) echo "$gpu, $watts" ;;
        esac
    done
}
case "$*" in
    *noheader*) ;;
    *timestamp*) echo "timestamp, index, power.draw [W]" ;;
    *) echo "index, power.draw [W]" ;;
esac
rows "$@"
while [[ "$*" == *" -l "* ]]; do sleep 1; rows "$@"; done
"""
GPUS = 2
AGGREGATION = "utils.agentic.aggregation"
SCAN_WINDOWS = """
import sys
from pathlib import Path
sys.path.insert(0, "utils")
from aggregate_power_multinode import _check_window_result, _scan_windows
windows, errors = Path(sys.argv[1]), []
found, _ = _scan_windows(windows, windows.parent.parent, errors)
for window in found.values():
    print(window.status, window.concurrency, errors + _check_window_result(window, windows.parent.parent))
"""
FROM_SERVER_LOG = ("server_metrics.kv_cache.gpu_total_tokens", "kv_cache_pool_tokens")


def read(path: Path) -> Json:
    document: Json = json.loads(path.read_text())
    return document


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not tree or not isinstance(tree, dict | list):
        yield path, tree
        return
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from leaves(value, f"{path}.{key}" if path else key)


def alike(ours: Any, theirs: Any, within: float) -> bool:
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=within)
    return bool(ours == theirs)


def expect_same(what: str, ours: Json, theirs: Json, but: tuple[str, ...] = (), within: float = 0) -> None:
    own = dict(leaves(ours))
    wanted = {key: value for key, value in leaves(theirs) if not key.startswith(but)}
    off = {key: (own.get(key), value) for key, value in wanted.items() if not alike(own.get(key, ...), value, within)}
    expect(wanted and not off, f"{what}: {len(wanted) - len(off)} of {len(wanted)} fields alike {off or ''}")


@dataclass
class Job:
    """One point of a job, in a folder of its own."""

    name: str
    checkout: Path
    folder: Path
    env: dict[str, str]

    def call(self, *command: Any) -> str:
        env = self.env | {"RESULT_DIR": str(self.folder), "AGENTIC_OUTPUT_DIR": str(self.folder)}
        done = run(*command, cwd=self.checkout, env=env, capture_output=True)
        if done.returncode:
            expect(False, f"{self.name}: status {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def aggregate(self) -> Json:
        return read(self.folder / "agg.json")


def check_profile(job: Job) -> None:
    """Their whole wrapper, which also samples and audits the power."""
    job.call("bash", "-c", JOB)
    theirs, summary = job.aggregate(), read(job.folder / "aiperf_artifacts/summary.json")
    names = ("ttft", "itl", "e2el", "full_response_itl")
    ours = {name: round(summary[f"{name}_s"]["p90"], 5) for name in names}
    latency = theirs["request_metrics"]["latency"]
    expect_same(f"{job.name}: their job's P90s", ours, {name: latency[name]["p90"] for name in names})
    expect(theirs["power_valid"], f"{job.name}: their own samples give {theirs.get('avg_total_gpu_power_w')} W")
    expect(theirs["dataset"]["loadgen"]["simulated"], f"{job.name}: their aggregate says that it is simulated")


def check_sidecar(job: Job, *flags: Any, server_log: Path | None = None) -> Json:
    """Their scripts overwrite the sidecar's files with their own. Gives the sidecar's aggregate."""
    job.call(*LOADGEN, "sidecar", *flags)
    ours, our_audit = job.aggregate(), read(job.folder / "power_validation.json")
    if server_log:  # the line names the device, and they look for a GPU's
        (job.folder / "server.log").write_text(server_log.read_text().replace("CPU KV cache size", "GPU KV cache size"))
    job.call(sys.executable, "-m", f"{AGGREGATION}.process_agentic_result")
    theirs, unknown = job.aggregate(), () if server_log else FROM_SERVER_LOG
    engine_side = {"server_metrics": theirs.pop("server_metrics")}
    expect_same(f"{job.name}: server_metrics", ours, engine_side, unknown)
    # Their expected output lengths come from the corpus by turn number, which side streams upset.
    expect_same(f"{job.name}: the rest", ours, theirs, (*unknown, "request_metrics.tokens.output_expected"))

    files = ("--result-dir", job.folder, "--agg-result", job.folder / "agg.json")
    job.call(sys.executable, "-m", f"{AGGREGATION}.power_adapter", *files, "--expected-num-gpus", GPUS)
    power = {key: value for key, value in job.aggregate().items() if key not in theirs | engine_side}
    # Their times pass through text, to the microsecond.
    expect_same(f"{job.name}: power, {power.get('total_gpu_energy_j')} J", ours, power, within=1e-5)
    expect_same(f"{job.name}: the audit", our_audit, read(job.folder / "power_validation.json"), within=1e-5)
    return ours


def check_windows(job: Job) -> None:
    windows = job.folder.parent / "power/windows"
    job.env |= {"IS_MULTINODE": "true", "PREFILL_NUM_WORKERS": "2", "PREFILL_TP": "8"}
    job.env["SRT_MEASUREMENT_WINDOW_DIR"] = str(windows)
    job.call(*LOADGEN, "sidecar")
    found = job.call(sys.executable, "-c", SCAN_WINDOWS, windows).strip()
    expect(found == "completed 4 []", f"{job.name}: their reader finds the window {found}")


@pytest.fixture
def checkout():
    return Path(os.environ.get("LIVE_INFERENCEX") or pytest.skip("LIVE_INFERENCEX must name a checkout")).absolute()


@pytest.fixture
def env(checkout, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    env = dict(os.environ) | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}", "REQUIRE_POWER": "1"}
    env |= {"LOADGEN": " ".join(LOADGEN), "PYTHON": sys.executable, "INFMAX_CONTAINER_WORKSPACE": str(checkout)}
    env |= {"MODEL_PREFIX": "dsv4", "CONC": "4", "DURATION": "8", "KV_OFFLOADING": "none", "PRECISION": "fp4"}
    return env | {"TP": str(GPUS), "RUNNER_TYPE": "cpu", "IMAGE": "none", "RESULT_FILENAME": "agg"}


@pytest.mark.parametrize("engine", ["vllm", "sglang", "atom"])
def test_their_job_on_the_simulator(checkout, tmp_path, env, engine):
    root = tmp_path / "hub/datasets--semianalysisai--cc-traces-weka-062126"
    revision = "0" * 40
    small_traces(root / f"snapshots/{revision}/traces.jsonl", max_context=20_000, output_tokens=30)
    (root / "refs").mkdir()
    (root / "refs/main").write_text(revision)
    env = env | {"MODEL": str(locate(TOKENIZER).folder), "SERVED_MODEL_NAME": "simulated"}
    env |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with simulator("--dialect", engine, "--workers", 2) as url:
        env |= {"AIPERF_SERVER_URL": url, "FRAMEWORK": engine, "AIPERF_REQUIRED_SERVER_METRIC_PREFIX": f"{engine}:"}
        check_profile(Job(engine, checkout, tmp_path / engine, env))
        check_sidecar(Job(f"{engine} sidecar", checkout, tmp_path / f"{engine}-sidecar", env))
        if engine == "vllm":
            check_windows(Job("several nodes", checkout, tmp_path / "logs/agentic", dict(env)))


@pytest.mark.vllm
def test_their_aggregation_on_real_vllm_with_a_host_tier(checkout, tmp_path, env, traces):
    case = Case("vllm", tmp_path)
    with case.serve("--kv-offloading-size", 0.2, kv_tokens=SMALL) as engine:
        env = env | {"AIPERF_SERVER_URL": engine.url, "FRAMEWORK": "vllm", "CONC": "6", "DURATION": "600"}
        env |= {"MODEL": "tiny", "TOKENIZER": str(case.home / "tiny"), "KV_OFFLOADING": "dram"}
        env |= {"KV_OFFLOAD_BACKEND": "native", "KV_OFFLOAD_BACKEND_METADATA": '{"name": "native"}'}
        workload = ("--traces", traces, "--max-context-length", MAX_CONTEXT, "--speedup", 1000, "--warmup", 0)
        job = Job("real vLLM", checkout, tmp_path / "real", env)
        ours = check_sidecar(job, *workload, "--requests", 20, "--grace", 600, server_log=engine.log)
        traffic, page = ours["server_metrics"]["kv_offload"], engine.page()
        for way, operation in ("gpu_to_cpu", "store"), ("cpu_to_gpu", "load"):
            moved, ever = traffic[f"bytes_{way}"] or 0, page.total(f"vllm:kv_offload_{operation}_bytes_total")
            expect(0 < moved <= ever, f"real vLLM: {moved:,.0f} bytes {way}, of {ever:,.0f} with the warm-up")
