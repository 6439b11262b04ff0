#!/usr/bin/env python3
"""InferenceX's own command line, validation and aggregation, unmodified, on loadgen's output.

    check_inferencex.py CHECKOUT      a checkout of SemiAnalysisAI/InferenceX at 843c625

The simulator stands in for the engine, and synthetic sessions in a scratch hub cache for the published corpus.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import LOADGEN, TOKENIZER, Json, expect, failures, run, simulator, small_traces

from loadgen.prompt.tokenizer import locate

JOB = """
source benchmarks/benchmark_lib.sh
AIPERF_CLI="$LOADGEN"
TRACE_SOURCE_FLAG="--public-dataset semianalysis_cc_traces_weka_062126"
build_replay_cmd "$RESULT_DIR"
$REPLAY_CMD --apply-chat-template > /dev/null
python3 -m utils.agentic.validation.validate_agentic_result "$RESULT_DIR/aiperf_artifacts" \
    --failed-request-threshold 0.10 && validate_required_agentic_server_metrics "$RESULT_DIR"
"""
ENGINE_SIDE = ("server_metrics.", "kv_cache_pool_tokens")  # the sidecar fills these only in part
AGGREGATE = (sys.executable, "-m", "utils.agentic.aggregation.process_agentic_result")


def leaves(tree: Json, path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from leaves(value, f"{path}{key}.") if isinstance(value, dict) else [(path + key, value)]


def check(checkout: Path, work: Path, engine: str, env: dict[str, str]) -> None:
    env = env | {"FRAMEWORK": engine, "AIPERF_REQUIRED_SERVER_METRIC_PREFIX": f"{engine}:"}
    job = {"cwd": checkout, "env": env | {"RESULT_DIR": str(work / engine)}, "capture_output": True}
    expect(
        not (done := run("bash", "-c", JOB, **job)).returncode, f"{engine}: validated {done.stdout.splitlines()[-2:]}"
    )
    run(*AGGREGATE, check=True, **job)
    theirs = json.loads((work / "agg.json").read_text())["request_metrics"]["latency"]
    summary = json.loads((work / engine / "aiperf_artifacts/summary.json").read_text())
    for name in ("ttft", "itl", "e2el", "full_response_itl"):
        ours = round(summary[f"{name}_s"]["p90"], 5)
        expect(abs(theirs[name]["p90"] - ours) < 1e-9, f"{engine}: P90 {name} {theirs[name]['p90']} against our {ours}")

    job["env"] = env | {"RESULT_DIR": str(work / f"{engine}-sidecar")}
    run(*LOADGEN, "sidecar", **job)
    own = dict(leaves(json.loads((work / "agg.json").read_text())))
    run(*AGGREGATE, check=True, **job)
    wanted = dict(leaves(json.loads((work / "agg.json").read_text())))
    # Their expected output lengths come from the corpus by turn number, which side streams upset.
    compared = [key for key in wanted if "output_expected" not in key and not key.startswith(ENGINE_SIDE)]
    off = [key for key in compared if key not in own or own[key] != wanted[key]]
    expect(not off, f"{engine}: the sidecar's aggregate has {len(compared) - len(off)} fields alike, and not {off}")


def main(checkout: Path, work: Path) -> None:
    root = work / "hub/datasets--semianalysisai--cc-traces-weka-062126"
    small_traces(root / "snapshots/0/traces.jsonl", max_context=20_000, output_tokens=30)
    (root / "refs").mkdir()
    (root / "refs/main").write_text("0")
    env = dict(os.environ) | {"MODEL": str(locate(TOKENIZER).folder), "SERVED_MODEL_NAME": "simulated", "TP": "8"}
    env |= {"MODEL_PREFIX": "dsv4", "CONC": "4", "DURATION": "8", "KV_OFFLOADING": "none", "PRECISION": "fp4"}
    env |= {"RESULT_FILENAME": "agg", "AGENTIC_OUTPUT_DIR": str(work), "HF_HUB_CACHE": str(work / "hub")}
    for engine in ("vllm", "sglang", "atom"):
        with simulator("--dialect", engine, "--workers", 2) as url:
            check(checkout, work, engine, env | {"AIPERF_SERVER_URL": url, "LOADGEN": " ".join(LOADGEN)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder)) if sys.argv[1:] else sys.exit(__doc__)
    sys.exit(bool(failures))
