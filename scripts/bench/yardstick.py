#!/usr/bin/env python3
"""Run any load generator against witness.c and report what it cost and how true its timing was.

    yardstick.py [--ttft-ms 200] [--gap-ms 10] [--stalls] [--busy] [--freeze] -- COMMAND ... {url} ... {out}

{url} becomes the witness's address and {out} a fresh folder. The server takes the last core and
the client the others. One JSON object is printed. Needs gcc and psutil; Linux only.
"""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from pathlib import Path

import psutil

SAMPLE_S = 0.1  # the window of the load is widened to whole samples, which takes in some start-up and exit
MEMORY_EVERY = 5  # samples


def percentile(values, q):
    ordered = sorted(values)
    return ordered[min(len(ordered) - 1, int(q * len(ordered)))] if ordered else None


def start_witness(work, ttft_ms, gap_ms, limit_s, stalls):
    binary = work / "witness"
    subprocess.run(["gcc", "-O2", "-o", binary, Path(__file__).with_name("witness.c")], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    args = [port, ttft_ms, gap_ms, work / "truth.log", limit_s]
    if stalls:
        args.append(work / "gaps.log")
    server = subprocess.Popen([binary, *map(str, args)])
    os.sched_setaffinity(server.pid, {max(os.sched_getaffinity(0))})
    time.sleep(0.2)
    return server, f"http://127.0.0.1:{port}"


def watch(client, limit_s, limit_mb, freeze):
    """Sample the client's whole process tree until it ends: (wall time, CPU s, PSS MB)."""
    root, cpu, samples = psutil.Process(client.pid), {}, []
    deadline = time.time() + limit_s
    while client.poll() is None:
        if len(samples) % MEMORY_EVERY == 0:
            processes, pss = [root, *root.children(recursive=True)], 0
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    pss += process.memory_full_info().pss
        for process in processes:
            with contextlib.suppress(psutil.Error):
                cpu[process.pid] = sum(process.cpu_times()[:2])
        samples.append((time.time(), sum(cpu.values()), pss / 1e6))
        if time.time() > deadline or pss / 1e6 > limit_mb:
            os.killpg(client.pid, signal.SIGKILL)
        if freeze and len(samples) % round(3 / SAMPLE_S) == 0:
            os.killpg(client.pid, signal.SIGSTOP)
            time.sleep(1)
            os.killpg(client.pid, signal.SIGCONT)
        time.sleep(SAMPLE_S)
    return samples


def reported_ttfts_ms(out):
    """TTFT by request id of the measured, successful requests, from loadgen's records or AIPerf's."""
    for path in out.rglob("requests.jsonl"):
        rows = map(json.loads, path.open())
        return {
            r["request_id"]: (r["first_token_ns"] - r["sent_ns"]) / 1e6
            for r in rows
            if r["phase"] == "profile" and r.get("first_token_ns") and not r.get("error")
        }
    for path in out.rglob("profile_export.jsonl"):
        rows = map(json.loads, path.open())
        return {
            r["metadata"]["x_request_id"]: r["metrics"]["time_to_first_token"]["value"]
            for r in rows
            if r["metadata"].get("benchmark_phase") == "profiling" and "time_to_first_token" in r["metrics"]
        }
    return {}


def figures(began, ended, samples, truth, ttfts):
    result = {"wall_s": ended - began, "cpu_s": samples[-1][1], "peak_mb": max(s[2] for s in samples)}
    load_began = min((row[0] for row in truth if row[4] > 20_000), default=0)  # smaller ones are preflight
    truth = [row for row in truth if row[0] >= load_began]
    streams = [row for row in truth if row[5] > 1]  # one-token requests are warm-up
    if truth:
        result["first_request_s"] = min(row[0] for row in truth) - began
    if streams:
        first, last = min(row[0] for row in streams), max(row[3] for row in streams)
        times = [s[0] for s in samples]
        before = samples[max(0, bisect_left(times, first) - 1)][1]
        after = samples[min(len(samples) - 1, bisect_left(times, last))][1]
        tokens = sum(row[5] for row in streams)
        result |= {
            "requests": len(streams),
            "tokens": tokens,
            "tokens_per_s": tokens / (last - first),
            "body_mb": sum(row[4] for row in streams) / 1e6,
            "exit_after_last_token_s": ended - last,
            "cpu_us_per_token": (after - before) / tokens * 1e6,
        }
        result["peak_under_load_mb"] = max((s[2] for s in samples if s[0] <= last), default=0)
    errors = [abs(ttfts[row[6]] - (row[2] - row[0]) * 1e3) for row in streams if row[6] in ttfts]
    for name, q in (("p50", 0.5), ("p90", 0.9), ("p99", 0.99)) if errors else ():
        result[f"ttft_error_{name}_ms"] = percentile(errors, q)
    return {key: round(value, 2) for key, value in result.items()}


def against_the_log(truth, work):
    """loadgen's stamps and gaps beside the witness's own."""
    path, result = work / "out/requests.jsonl", {}
    if not path.exists():
        return result
    records = {r["request_id"]: r for r in map(json.loads, path.open()) if r["phase"] == "profile" and not r["error"]}
    pairs = [(row, records[row[6]]) for row in truth if row[6] in records]
    for name, column in ("first", 2), ("last", 3):
        errors = [abs(record[f"{name}_token_ns"] / 1e6 - row[column] * 1e3) for row, record in pairs]
        result[f"{name}_stamp_error_p99_ms"] = errors and round(percentile(errors, 0.99), 3)
    if (work / "gaps.log").exists():
        gaps = list(map(float, (work / "gaps.log").read_text().split()))
        stalls = [(row[7], record["longest_gap_ns"] / 1e9) for row, record in pairs if row[7] > 0.3]
        result |= {"gap_p50_s": percentile(gaps, 0.5), "gap_p99_s": percentile(gaps, 0.99), "stalls": len(stalls)}
        result["gap_max_s"] = max(gaps)
        result["stall_error_max"] = max(abs(ours / true - 1) for true, ours in stalls)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ttft-ms", type=float, default=200)
    parser.add_argument("--gap-ms", type=float, default=10)
    parser.add_argument("--limit-s", type=float, default=900)
    parser.add_argument("--limit-mb", type=float, default=14000)
    parser.add_argument("--stalls", action="store_true", help="the server pauses within its replies")
    parser.add_argument("--busy", action="store_true", help="a busy loop shares the client's cores")
    parser.add_argument("--freeze", action="store_true", help="the client is stopped for one second in four")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    work = Path(tempfile.mkdtemp(prefix="yardstick-"))
    server, url = start_witness(work, args.ttft_ms, args.gap_ms, args.limit_s + 5, args.stalls)
    command = [a.replace("{url}", url).replace("{out}", str(work / "out")) for a in args.command]
    cores = os.sched_getaffinity(0)
    client_cores = cores - {max(cores)} or cores
    rival = (
        subprocess.Popen(
            ["timeout", str(args.limit_s), "sh", "-c", "while :; do :; done"],
            preexec_fn=lambda: os.sched_setaffinity(0, client_cores),
        )
        if args.busy
        else None
    )
    began = time.time()
    with (work / "client.log").open("w") as log:
        client = subprocess.Popen(
            command,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=lambda: os.sched_setaffinity(0, client_cores),
        )
        samples = watch(client, args.limit_s, args.limit_mb, args.freeze)
    ended = time.time()
    for process in filter(None, [server, rival]):
        process.terminate()
    truth = [[*map(float, row[:6]), row[6], float(row[7])] for row in map(str.split, (work / "truth.log").open())]
    result = figures(began, ended, samples, truth, reported_ttfts_ms(work / "out"))
    result |= against_the_log(truth, work)
    print(json.dumps(result | {"exit": client.returncode, "files": str(work)}))
    sys.exit(client.returncode != 0)


if __name__ == "__main__":
    main()
