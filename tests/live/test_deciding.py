"""`ab` and `tune` against real vLLM, which they start themselves."""

import json
import shlex
import subprocess

import psutil
import pytest

from tests.live.common import LOADGEN, TOKENIZER, expect, run
from tests.live.installs import HOME, SET_UP
from tests.live.real_engine import MAX_CONTEXT, Case
from tests.support import measuring, wait_until

SERVE = (
    f"{shlex.join(['nice', str(SET_UP / 'vllm/serve.sh'), str(HOME / 'vllm')])} {{port}}"
    f" --num-gpu-blocks-override 5000 --max-model-len {MAX_CONTEXT}"
)
LOAD = ["--isl", 2000, "--osl", 40, "--conc", 4, "--tokenizer", TOKENIZER]


def vllm_processes():
    return [each for each in psutil.process_iter(["cmdline"]) if str(HOME / "vllm") in str(each.info["cmdline"])]


@pytest.mark.vllm
def test_ab_with_a_url_and_with_commands(tmp_path):
    def ab(name, a, b, *verdicts, budget_s=900):
        done = run(
            *LOADGEN,
            "ab",
            a,
            b,
            *LOAD,
            "--budget",
            budget_s,
            "--out",
            tmp_path / name,
            "--json",
            stdout=subprocess.PIPE,
        )
        result = json.loads(done.stdout)
        words = f"{name}: {result['verdict']} after {result['pairs']} pairs in {result['spent_s']:.0f} s"
        expect(result["verdict"] in verdicts, f"{words}: {result['reason']}")

    case, before = Case("vllm", tmp_path), set(vllm_processes())
    with case.serve() as roomy, case.serve("--max-num-seqs", 1) as narrow:
        ab("itself", roomy.url, roomy.url, "same", "inconclusive", budget_s=120)
        ab("urls", roomy.url, narrow.url, "worse", "tradeoff")
    ab("commands", SERVE, f"{SERVE} --max-num-seqs 1", "worse", "tradeoff")
    expect(set(vllm_processes()) <= before, "no process of a server is left")


@pytest.mark.vllm
def test_tune_goes_on_past_servers_that_fail_and_past_its_own_death(tmp_path):
    out, before = tmp_path / "tune", set(vllm_processes())
    command = [*LOADGEN, "tune", "--serve", f"{SERVE} --max-num-seqs {{seqs}}", "--knob", "seqs=1,many,7,8"]
    command = list(map(str, [*command, *LOAD, "--skip-canary", "--round", 4, "--budget", 1500, "--out", out]))

    def under_load(candidate):
        wait_until(lambda: any(map(measuring, out.glob(f"rounds/*_{candidate}"))), timeout=900)

    job = subprocess.Popen(command)
    try:
        under_load("c3")
        for each in psutil.Process(job.pid).children(recursive=True):
            if "EngineCore" in each.name():
                each.kill()
        under_load("c4")
    finally:
        job.kill()
        job.wait()
    wait_until(lambda: set(vllm_processes()) <= before)
    kept = json.loads((out / "tune.json").read_text())["rounds"]
    expect(run(*command, "--resume").returncode == 0, "the resumed search ends well")
    result = json.loads((out / "tune.json").read_text())
    fates = [row["fate"] for row in result["candidates"]]
    expect(fates == ["behind", "no_start", "died", "best"], f"the fates are {fates}: {result['reason']}")
    expect(result["rounds"][: len(kept)] == kept, f"the {len(kept)} rounds from before the kill are kept")
    expect(set(vllm_processes()) <= before, "no process of a server is left")
