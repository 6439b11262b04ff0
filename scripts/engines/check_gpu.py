"""loadgen against real vLLM on a GPU, held against the engine's own figures, in about five minutes.

    python -m scripts.engines.check_gpu OUT TRACES

Two servers with random weights in the shape of a 1B Llama share the GPU, and take 50 GB of it unless --kv-tokens
is lowered. The plain one gets a sweep of real traces; the other drafts with EAGLE, pinned at 2.78, and must be
verified. OUT gets each run as it ends, and the engines' logs.

With --long it takes 16 minutes, needs nvidia-ml-py, and checks power and predictions instead. The second server then
has a small cache. One run is measured, the others are predicted from it, and only then are they measured.
"""

import argparse
import json
import shlex
import shutil
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np

from scripts.bench.check_predict import hold_to_targets
from tests.live.common import LOADGEN, TOKENIZER, Json, expect, failures, predict, records, replay, run
from tests.live.real_engine import LENGTH, Counts, Engine, K, Run, golden, isolate, started, unwind_on_sigterm

WINDOW, MAX_CONTEXT = 131_072, 64_000
PINNED_KV_TOKENS = SMALL_KV_TOKENS = 400_000
FITTED_CONC = 12
KV_BYTES_A_TOKEN = 32_768
LLAMA_1B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 49152,
    "max_position_embeddings": 2 * WINDOW,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FLAGS = f"""--served-model-name llama-1b --host 127.0.0.1 --port {{port}} --load-format dummy --max-model-len {WINDOW}
    --gpu-memory-utilization 0.05 --max-num-seqs 128 --max-num-batched-tokens 8192 --enable-prompt-tokens-details
    --disable-uvicorn-access-log""".split()
ENV = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_SERVER_DEV_MODE": "1",  # for /reset_prefix_cache and /server_info
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def write_models(folder: Path, tokenizer: str) -> None:
    """A config for the model, and one of a single layer for its drafter."""
    source = Path(tokenizer)
    if not source.is_dir():
        from huggingface_hub import snapshot_download

        source = Path(snapshot_download(tokenizer, allow_patterns=["tokenizer.json", "tokenizer_config.json"]))
    for name, layers in ("model", 16), ("eagle", 1):
        (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / name / "config.json").write_text(json.dumps(LLAMA_1B | {"num_hidden_layers": layers}))
    shutil.copyfile(source / "tokenizer.json", folder / "model/tokenizer.json")
    settings = json.loads((source / "tokenizer_config.json").read_text())
    (folder / "model/tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 2 * WINDOW}))


def watched(engine: Engine, *command: Any) -> list[tuple[int, Counts]]:
    """Runs the command, and gives the engine's counts over that time, each with when its reading ended."""
    player = threading.Thread(target=run, args=command, daemon=True)
    readings = [(0, engine.counts())]
    player.start()
    while player.is_alive():
        player.join(0.25)
        counts = engine.counts()
        readings.append((time.time_ns(), counts))
    return readings


def sweep(engine: Engine, out: Path, points: list[int], load: list[Any]) -> None:
    """The engine rests for a second between points, so the last reading before a point divides it from the last."""
    flags = ("--url", engine.url, "--out", out, "--conc", ",".join(map(str, points)), "--flush-cache")
    readings = watched(engine, *LOADGEN, "replay", *flags, *load)
    folders = [out / f"conc_{point}" for point in points]
    folders = [folder for folder in folders if (folder / "summary.json").exists()]
    expect(len(folders) == len(points), f"the sweep ran {len(folders)} of {len(points)} points")
    borders = []
    for folder in folders:
        first_ns = min(row["due_ns"] for row in records(folder, "probe", "warmup", "profile"))
        borders.append([counts for at_ns, counts in readings if at_ns < first_ns][-1])
    borders.append(readings[-1][1])
    for number, folder in enumerate(folders):
        result = Run(folder.name, folder, engine, borders[number + 1].since(borders[number]))
        result.check_valid()
        result.check_tokens()
        result.check_server()
        result.check_no_loss()
    flushes = engine.log.read_text().count("Successfully reset prefix cache")
    expect(flushes == len(points), f"the engine's log has {flushes} flushes, for {len(points)} points")


def pinned(engine: Engine, out: Path, load: list[Any]) -> None:
    before = engine.counts()
    replay(out, engine.url, "--conc", 8, *load, *golden())
    result = Run("pinned", out, engine, engine.counts().since(before))
    result.check_valid()
    result.check_tokens()
    result.check_server(k=K)
    result.check_verified()


def power(engine: Engine, out: Path, gpu: int, load: list[Any]) -> None:
    """One run's energy against NVML's own counter, which loadgen does not read."""
    import pynvml

    pynvml.nvmlInit()
    handle, readings = pynvml.nvmlDeviceGetHandleByIndex(gpu), []
    player = threading.Thread(target=replay, args=(out, engine.url, *load, "--power", gpu), daemon=True)
    player.start()
    while player.is_alive():
        player.join(0.1)
        readings.append((time.time(), pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000))
    ok = [row for row in records(out, "profile") if not row["error"]]
    window = min(row["sent_ns"] for row in ok) / 1e9, max(row["end_ns"] for row in ok) / 1e9
    counted = float(np.diff(np.interp(window, *np.array(readings).T))[0])
    ours = json.loads((out / "summary.json").read_text())["power"]["joules"] or 0
    expect(abs(ours / counted - 1) <= 0.03, f"energy: {ours:,.0f} J, and {counted:,.0f} J by NVML's counter")


def sampling_cost(engine: Engine, out: Path, gpu: int) -> None:
    load = ("--isl", 8000, "--osl", 64, "--conc", 8, "--duration", 10)
    for number in range(3):
        replay(out / f"without/{number}", engine.url, *load)
        replay(out / f"with/{number}", engine.url, *load, "--power", gpu)
    compared = run(*LOADGEN, "compare", out / "without", out / "with", "--json", capture_output=True)
    row: Json = json.loads(compared.stdout)["points"][0]["rows"][0]
    claim = f"P90 TTFT is {1e3 * row['b']:.1f} ms with sampling, and {1e3 * row['a']:.1f} ms without: {row['verdict']}"
    expect(row["verdict"] == "within noise", claim)


def predictions(big: Engine, small: Engine, out: Path, gpu: int, concs: list[int], load: list[Any]) -> None:
    power(big, fitted := out / "fitted", gpu, [*load, "--conc", FITTED_CONC, "--gpu-price", 3])
    cases = {f"conc_{conc}": (big, ["--conc", conc]) for conc in concs}
    cases["small_cache"] = (small, ["--conc", FITTED_CONC])
    predicted = {}
    for name, (engine, flags) in cases.items():
        predicted[name] = predict(fitted, out / "predicted" / name, *flags, "--cache-tokens", engine.capacity())
        print(f"       predicted {name}: {json.dumps(predicted[name]['points'][0]['figures'])}", flush=True)
    measured = {
        name: replay(out / "measured" / name, engine.url, *load, *flags, "--power", gpu, "--gpu-price", 3)
        for name, (engine, flags) in cases.items()
    }
    hold_to_targets({name: (predicted[name], measured[name]) for name in cases}, other_cache=["small_cache"])


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new folder for the results")
    parser.add_argument("traces", type=Path, help=f"real traces; those within {MAX_CONTEXT:,} tokens are played")
    parser.add_argument("--serve", default="vllm serve", help="starts vLLM, given a model and flags (%(default)s)")
    parser.add_argument("--flags", default="", help="more flags for both servers, as --flags='...'")
    parser.add_argument("--tokenizer", default=TOKENIZER, help="SmolLM2's, as a hub id or a folder")
    parser.add_argument("--conc", type=int, nargs="+", help="the points (4 8 16, or 6 20 32 with --long)")
    parser.add_argument("--duration", type=int, help="seconds a point (20, or 120 with --long)")
    parser.add_argument("--long", action="store_true", help="check power and predictions")
    parser.add_argument("--gpu", type=int, default=0, help="NVML's index of the GPU that vLLM uses (%(default)s)")
    parser.add_argument("--kv-tokens", type=int, default=1_000_000, help="of the plain server (%(default)s)")
    parser.add_argument("--host-network", action="store_true", help="do without `unshare`; torch opens a port to all")
    args = parser.parse_args()
    args.conc = args.conc or ([6, 20, 32] if args.long else [4, 8, 16])
    if len(args.conc) < 2 and not args.long:
        parser.error("--conc needs at least two points")
    if not args.traces.exists():
        parser.error(f"there are no traces at {args.traces}")
    if (args.out / "plain.log").exists():
        parser.error(f"{args.out} holds results already")
    return args


def main() -> None:
    args, began = options(), time.monotonic()
    out = args.out.absolute()
    if not (out / "model/tokenizer_config.json").exists():
        write_models(out, args.tokenizer)
    if not args.host_network:
        isolate()
    unwind_on_sigterm()
    speculation = {
        "method": "eagle",
        "model": str(out / "eagle"),
        "num_speculative_tokens": K,
        "rejection_sample_method": "synthetic",
        "synthetic_acceptance_length": LENGTH,
    }
    serve = [*shlex.split(args.serve), out / "model", *FLAGS, *shlex.split(args.flags), "--kv-cache-memory-bytes"]
    graphs = ["-cc", json.dumps({"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"})]  # torch.compile takes minutes
    drafting = ["--enforce-eager", "--speculative-config", json.dumps(speculation)]
    plain_command = [*serve, args.kv_tokens * KV_BYTES_A_TOKEN, *graphs]
    second_command, second_env = [*serve, SMALL_KV_TOKENS * KV_BYTES_A_TOKEN, *graphs], ENV
    if not args.long:
        second_command = [*serve, PINNED_KV_TOKENS * KV_BYTES_A_TOKEN, *drafting]
        second_env = ENV | {"VLLM_USE_V2_MODEL_RUNNER": "0"}
    load = ["--traces", args.traces, "--max-context-length", MAX_CONTEXT, "--speedup", 10, "--warmup", 0]
    load += ["--apply-chat-template", "--require-metrics", "--wait", 30, "--gpus", 1]
    with (
        started("vllm", plain_command, out / "plain.log", ENV) as plain,
        started("vllm", second_command, out / "second.log", second_env) as second,
    ):
        plain.wait()
        print(f"       vLLM {plain.version()} was ready in {time.monotonic() - began:.0f} s", flush=True)
        if args.long:
            second.wait()
            sampling_cost(plain, out / "sampling", args.gpu)
            load += ["--flush-cache", "--grace", 15, "--duration", args.duration or 120]
            predictions(plain, second, out, args.gpu, args.conc, load)
        else:
            sweep(plain, out / "sweep", args.conc, [*load, "--grace", 6, "--duration", args.duration or 20])
            second.wait()
            pinned(second, out / "pinned", [*load, "--grace", 6, "--duration", 2 * (args.duration or 20)])
    print(f"{len(failures)} failed, in {time.monotonic() - began:.0f} s; the runs and the engines' logs are in {out}")


if __name__ == "__main__":
    main()
    sys.exit(bool(failures))
