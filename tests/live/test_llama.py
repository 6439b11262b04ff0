#!/usr/bin/env python3
"""loadgen against a real llama-server with a real small model, from nothing.

    check_llama.py WORK [--all]

It needs `pip install gguf`, and llama-server on PATH or else micromamba. WORK keeps the server and the model
between calls. --all adds two workers behind sglang-router (which must be installed), calibration and `stress`.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

from common import HERE, LOADGEN, TOKENIZER, expect, failures, records, replay, run, server, small_traces


def llama(work: Path, threads: int = 1) -> contextlib.AbstractContextManager[str]:
    binary, model = shutil.which("llama-server") or work / "llama/bin/llama-server", work / "smol.gguf"
    if not Path(binary).exists():
        if not shutil.which("micromamba"):
            sys.exit("this needs llama-server or micromamba on PATH")
        run("micromamba", "create", "-qy", "-p", work / "llama", "-c", "conda-forge", "llama.cpp=*=cpu*", check=True)
    if not model.exists():
        run(sys.executable, HERE / "smol_gguf.py", model, check=True, capture_output=True)
    flags = "--alias smol --host 127.0.0.1 --port {port} -c 4096 -np 2 --cache-ram 0 --metrics"
    return server(binary, "-m", model, "-t", threads, *flags.split())


def endpoints(url: str, out: Path, load: list[object]) -> None:
    prompts = []
    for endpoint in ("chat", "completions"):
        summary = replay(out / endpoint, url, *load, "--endpoint", endpoint, "--apply-chat-template")
        rows = records(out / endpoint, "warmup", "profile")
        expect(summary["requests"]["ok"] == 6 and not any(row["error"] for row in rows), f"{endpoint}: no failure")
        expect(all(r["output_tokens"] == r["planned_output_tokens"] for r in rows), f"{endpoint}: planned outputs")
        gap = max(abs(row["input_tokens"] / row["planned_input_tokens"] - 1) for row in rows)
        expect(gap <= 0.001, f"{endpoint}: each of {len(rows)} prompts is within {gap:.2%} of the plan")
        prompts.append({(row["lane"], row["stream"], row["turn"]): row["input_tokens"] for row in rows})
    common = prompts[0].keys() & prompts[1].keys()
    same = all(prompts[0][key] == prompts[1][key] for key in common)
    expect(common and same, f"both endpoints put the same tokens on the server in {len(common)} turns")


def more(url: str, work: Path, out: Path, load: list[object]) -> None:
    gap = replay(out / "calibrated", url, *load, "--tokenizer", "server")["tokens"]["input_gap"]
    expect(abs(gap) < 0.03, f"with no tokenizer, prompts are {gap:+.1%} from the plan")
    flags = ("--isl", 128, "--osl", 16, "--duration", 12, "--max-conc", 16, "--tokenizer", TOKENIZER)
    run(*LOADGEN, "stress", "--url", url, "--out", out / "stress", *flags, capture_output=True)
    found = json.loads((out / "stress/stress.json").read_text())
    expect(found["conclusive"], f"stress with 2 slots: knee {found['knee']}, {found['ended_by']['reason']}")
    from check_routers import agreement, router

    with llama(work) as second, router("sglang", "manual", [url, second]) as frontend:
        agreement("llama-server behind sglang-router", replay(out / "routed", frontend, *load, "--conc", 4), 2)


def main(work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, llama(work, threads=1 if "--all" in sys.argv else 2) as url:
        out = Path(folder)
        load = ["--traces", small_traces(out / "traces", 400), "--conc", 2, "--requests", 6, "--warmup", 1]
        load += ["--tokenizer", TOKENIZER, "--duration", 200]
        endpoints(url, out, load)
        if "--all" in sys.argv:
            more(url, work, out, load)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute()) if sys.argv[1:] else sys.exit(__doc__)
    sys.exit(bool(failures))
