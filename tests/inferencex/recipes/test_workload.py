import json

import pytest

from loadgen.inferencex.recipes.srt import launch_of, read_recipe

FRAGMENT = """schema: 2
name: {name}
engine: sglang
roles: {{agg: {{workers: 1, gpus: 8, args: {{speculative-algorithm: EAGLE, speculative-num-steps: {k}}}}}}}
benchmark: {{{benchmark}}}
"""
JOB = ["--model-prefix", "dsv4", "--thinking", "on"]
HINT = "env: {AIPERF_REQUIRED_SERVER_METRIC_PREFIX: 'sglang:'}"


@pytest.fixture
def fragment(tmp_path):
    def write(path, name="r", benchmark="", k=3):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(FRAGMENT.format(name=name, benchmark=benchmark, k=k))
        return file

    return write


@pytest.mark.parametrize(
    ("path", "name", "benchmark", "agentic"),
    [
        ("b200-fp4/agentx/agg-variants.yaml", "r", "", True),
        ("b200-fp4/agentic-lowconc.yaml", "r", "", True),
        ("r.yaml", "dsv4-agentx-c4", "", True),
        ("r.yaml", "r", HINT, True),
        ("b200-fp4/8k1k/agg.yaml", "copied-from-agentic", HINT, False),
        ("agentx/8k1k/agg.yaml", "r", "", False),
        ("fixed-seq-len/agg.yaml", "r", "", False),
        ("b200-fp4/matched-8k256.yaml", "r", "", False),
        ("agentx/agg.yaml", "r", "env: {ISL: '8192'}", False),
        ("agentx/agg.yaml", "r", "type: sa-bench", False),
        ("8k1k/agg.yaml", "r", "command: bash srt_agentic.sh", True),
        ("r.yaml", "r", "env: {IS_AGENTIC: '0'}", False),
        ("r.yaml", "r", "", None),
        ("r.yaml", "r", "type: custom, command: bash mine.sh", None),
        ("8k1k/agentic.yaml", "r", HINT, None),
        ("my-agentx-notes/r.yaml", "kimi-k2.5-1p1d-128k", "", None),
    ],
)
def test_the_surest_sign_tells_the_workload(fragment, path, name, benchmark, agentic):
    document, (variant,) = read_recipe(str(fragment(path, name, benchmark)))
    assert launch_of(document.name, variant).agentic is agentic


def test_the_folder_counts_when_the_file_is_named_from_inside_it(fragment, command, monkeypatch):
    monkeypatch.chdir(fragment("agentx/agg.yaml", k=11).parent)
    assert "breach: golden-al: dsv4_mtp has no K=11" in command("check", "agg.yaml", *JOB).stdout


def test_a_pinned_fragment_is_still_agentx_elsewhere_and_is_not_for_a_pull_request(fragment, command, tmp_path):
    done = command("golden", "pin", "--recipe", fragment("agentx/agg.yaml"), *JOB, "--out", tmp_path / "pinned.yaml")
    assert "pinned to AL 2.49" in done.stderr and "only for a local run" in done.stderr
    findings = json.loads(command("check", tmp_path / "pinned.yaml", *JOB, "--json").stdout)["findings"]
    golden = {each["level"]: each["message"] for each in findings if each["rule"] == "golden-al"}
    assert golden.keys() == {"ask", "note"} and golden["note"].startswith("the pin is golden")


def test_a_fragment_of_fixed_lengths_is_left_unpinned_with_the_reason(fragment, command):
    path = fragment("8k1k/agg.yaml", k=11)
    assert "since it runs fixed lengths" in command("golden", "pin", "--recipe", path, *JOB).stderr
    assert command("check", path, *JOB, "--strict").returncode == 0


def test_an_untold_workload_never_passes_in_silence(fragment, command, refused, tmp_path):
    path = fragment("r.yaml", k=11)
    checked = command("check", path, *JOB, "--strict")
    assert checked.returncode == 1 and "undecided: golden-al: cannot tell whether it runs AgentX" in checked.stdout
    assert "cannot tell whether" in refused("golden", "pin", "--recipe", path, *JOB)
    assert "cannot tell whether" in refused("replay", "--recipe", path, *JOB, "--out", tmp_path / "run")
