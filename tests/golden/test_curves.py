import json
import subprocess
import sys

import pytest
import yaml

from loadgen.base.model import Drafting
from loadgen.golden.curves import load_curves
from loadgen.golden.verify import judge
from tests.support import ROOT, cli, shared

POINT = ["minimaxm3_eagle3_gqa", "--thinking", "on", "--k", 3]
LATER = {
    "dsv41flash1017_dspark": 2.82,  # with thinking on and K=3, at the commit that each file names
    "hy3-fp8__mtp__native__default-default": 2.44,
    "kimi-k3.1-pro__dspark__kimi-k3.1-pro-dspark__probabilistic-block__draft-kv-fp8": 3.09,
    "mimo-v2.6-flash-rl__dflash__native__default-default": 2.97,
    "minimax-m3.1-flash__dspark__native__probabilistic-block": 2.88,
}


def test_every_published_value_round_trips(command):
    folder = shared("data/golden_al")
    ours, theirs = ({c.name: c for c in load_curves(source)} for source in (None, str(folder)))
    for name, length in LATER.items():
        assert ours.pop(name).point("on", 3)[-2:] == (length, True)
    rows = json.loads((folder / "select.json").read_text())["curves"]
    assert {f"{name}.yaml" for name in ours} == rows.keys() == {path.name for path in folder.glob("*.yaml")}
    for name, curve in ours.items():
        published = yaml.safe_load((folder / f"{name}.yaml").read_text())[curve.model]
        assert {f"thinking_{mode}": points for mode, points in curve.points.items()} == published
        assert (theirs[name].points, theirs[name].select) == (curve.points, curve.select)
        assert curve.about["source"]["credit"]
    assert sum(curve.provisional for curve in ours.values()) == 9


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        ("vllm", '"rejection_sample_method":"synthetic","synthetic_acceptance_length":2.78}\n'),
        ("trtllm", "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=1.78\n"),
        ("sglang", "SGLANG_SIMULATE_ACC_LEN=2.78\n"),
        ("atom", "--spec-decode-acceptance-length\n2.78\n"),
    ],
)
def test_what_pin_prints_can_be_evaluated(command, engine, expected):
    def evaluated(*flags):
        script = command("golden", "pin", *POINT, "--engine", engine, *flags).stdout
        shell = ["sh", "-c", 'eval "$1"; env; printf "%s\\n" $SPEC_FLAGS', "sh", script]
        return subprocess.run(shell, capture_output=True, text=True, check=True, env={}).stdout

    assert expected in evaluated()
    assert ".78" not in evaluated("--eval")


def test_pin_launches_a_command_pinned_or_unpinned():
    show = [sys.executable, "-c", "import os, sys; print(os.environ.get('SGLANG_SIMULATE_ACC_LEN'), *sys.argv[1:])"]
    config = '--speculative-config={"method": "eagle3", "num_speculative_tokens": 3, "attention_backend": "X"}'
    pinned = cli("golden", "pin", *POINT, "--", *show, "vllm", "serve", config).stdout.split()
    assert json.loads(pinned[-1]).items() >= {"attention_backend": "X", "synthetic_acceptance_length": 2.78}.items()
    unpinned = cli("golden", "pin", "--eval", "--", *show, *pinned[1:]).stdout
    assert '"rejection_sample_method":"block"' in unpinned and "2.78" not in unpinned
    inherited = cli("golden", "pin", "--eval", "--engine", "sglang", "--", *show, env={"SGLANG_SIMULATE_ACC_LEN": 3})
    assert inherited.stdout == "None\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            ["show", "minimaxm3", "--thinking", "on", "--k", 3],
            "ambiguous; the choices are: minimaxm3_eagle3, minimaxm3_eagle3_gqa",
        ),
        (["show", "glm5.2_mtp", "--thinking", "off", "--k", 3], "the choices are: on"),
        (["show", "dsv41flash_dspark", "--thinking", "on", "--k", 6], "the choices are: 1, 2, 3, 4, 5"),
        (["show", "dsv4_mtp", "--k", 3], "needs --thinking"),
        (["pin", *POINT, "--engine", "atom", "--", "x", "--method", "eagle3", "--num-speculative-tokens", 2], "K=2"),
    ],
)
def test_nothing_is_guessed(refused, arguments, words):
    assert words in refused("golden", *arguments)


def test_a_new_curve_needs_no_release_and_may_be_saved_any_way(tmp_path, command, refused):
    (tmp_path / "New.YAML").write_bytes(
        b"\xef\xbb\xbf\r\nm:\r\n  Thinking-On:\r\n\r\n    '2': '2.5'\r\nsource_run: x\r\n"
    )
    (tmp_path / "README.md").write_text("not a curve")
    (tmp_path / "other.yaml").write_text("also: not")
    show = ["golden", "show", "new", "--golden-dir", tmp_path, "--thinking", "ON", "--k", 2]
    assert command(*show).stdout.startswith("2.50 (New, provisional")
    (tmp_path / "New.YAML").write_text("m:\n  thinking_on:\n    2: 3.5\n")
    assert "New.YAML: line 3: with K=2" in refused(*show)


def test_the_tolerance_allows_for_the_sample():
    def status(length, drafts):
        return judge(2.78, 3, Drafting(drafts, length, 3, 0, 1)).status

    assert [status(3.0, drafts) for drafts in (10, 300, 5000)] == ["not verified", "not verified", "mismatch"]
    assert status(2.8, 5000) == "verified"
    assert status(None, None) == "not verified"


def test_the_table_of_curves_lists_them_all(command):
    assert len(command("golden", "list").stdout.splitlines()) == 1 + len(list((ROOT / "golden_al").glob("*.yaml")))
