import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.errors import InputError
from loadgen.golden.curves import load_curves
from loadgen.inferencex.recipes.check import check_file
from loadgen.inferencex.recipes.speculation import read_pin
from loadgen.inferencex.recipes.srt import launch_of, read_recipe
from tests.support import shared

CURVES = load_curves()
RECIPE = """base:
  schema: 2
  name: r
  engine: sglang
  model: {path: m, container: lmsysorg/sglang:v1}
  roles:
    agg:
      args: {speculative-algorithm: EAGLE, speculative-num-steps: 3}
      env:
        SGLANG_SIMULATE_ACC_LEN: '2.49'
        SGLANG_SIMULATE_ACC_METHOD: match-expected
        SGLANG_SIMULATE_ACC_TOKEN_MODE: real-draft-token
  benchmark: {command: bash srt_agentic.sh}
"""
LAUNCHER = """#!/usr/bin/env bash
touch ran
if [ "$CONC" -le 8 ]; then K=3; else K=2; fi
case $CONC in
    [1-8]) AL=2.49 ;;
    *) AL=2.27 ;;
esac
config() { echo done; }
if [[ "${EVAL_ONLY:-false}" == true ]]; then
    SPEC="{\\"method\\": \\"mtp\\", \\"num_speculative_tokens\\": $K}"
else
    SPEC=$(printf '{"method":"mtp","num_speculative_tokens":%d,"rejection_sample_method":"synthetic","synthetic_acceptance_length":%s}' $K "$AL")
fi
# --hf-overrides '{"use_index_cache": true}'
CMD=(vllm serve "$MODEL" --speculative-config "$SPEC"
     --hf-overrides '{"rope_scaling": {"factor": 2}}')
"${CMD[@]}" > log 2>&1 &
build_replay_cmd "$RESULT_DIR"
"""


def findings(tmp_path, name, text, levels=("breach", "ask", "undecided"), prefix="dsv4"):
    (tmp_path / name).write_bytes(text.encode())
    found = check_file(str(tmp_path / name), CURVES, prefix, "on")
    return [(each.line, each.level, each.rule) for each in found if each.level in levels]


def test_real_recipes_agree_with_their_labels(command, tmp_path):
    for name, expected in json.loads(shared("data/recipes/expected.json").read_text())["recipes"].items():
        path, job = shared("data/recipes", name), ["--model-prefix", expected["model_prefix"], "--thinking", "on"]
        checked = command("check", path, *job, "--json")
        breaches = [each["message"] for each in json.loads(checked.stdout)["findings"] if each["level"] == "breach"]
        assert [message.partition(",")[0] for message in breaches] == expected["violations"], name
        assert checked.returncode == bool(breaches)
        rows = json.loads(command("golden", "pin", "--recipe", path, *job, "--json", "--out", tmp_path / name).stdout)[
            "variants"
        ]
        cases = {variant: case for case in expected["cases"] for variant in case["variants"] or [None]}
        assert {row["variant"] for row in rows} == cases.keys()
        for row, written in zip(rows, read_recipe(str(tmp_path / name))[1], strict=True):
            case, pin = cases[row["variant"]], read_pin(launch_of(name, written).generator)
            assert (row["engine"], row["role"]) == (expected["engine"], expected["generation_role"])
            assert (row["curve"] and f"{row['curve']}.yaml", row["length"]) == (case["curve"], case["golden_al"])
            assert (row["settings"] or {}).items() >= (case["must_set"] or {}).items()
            assert (pin and pin.length) == case["golden_al"]
        for_eval = command("golden", "pin", "--recipe", tmp_path / name, "--eval", "--out", tmp_path / f"eval-{name}")
        assert for_eval.returncode == 0
        assert not any(
            read_pin(role) for v in read_recipe(str(tmp_path / f"eval-{name}"))[1] for role in launch_of(name, v).roles
        )


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("", []),
        ("override_a: {roles: {agg: {env: {SGLANG_SIMULATE_ACC_LEN: null}}}}", []),
        ("override_a: {roles: {agg: {env: {SGLANG_SIMULATE_ACC_LEN: '3'}}}}", [(14, "breach", "golden-al")]),
        ("zip_override_a: {roles: {agg: {args: {speculative-num-steps: [3, 2]}}}}", [(10, "breach", "golden-al")]),
        ("override_a: {benchmark: {env: {EVAL_ONLY: 'true'}}}", [(10, "breach", "pin-in-eval")]),
        ("override_a: {environment: {SGLANG_NVFP4_CKPT_FP8_NEXTN_MOE: '1'}}", [(14, "breach", "draft-precision")]),
        ("override_a: {environment: {SGLANG_NVFP4_CKPT_FP8_NEXTN_MOE: '0'}}", []),
        ("override_a: {name: a, name: b}", [(14, "breach", "duplicate-key")]),
        ("override_a: {model: {container: someone/fork}}", [(14, "ask", "upstream-image")]),
        ("override_a: {setup_script: fix.sh}", [(14, "undecided", "engine-patch")]),
        ("override_a: {setup_script: git apply fix.diff}", [(14, "ask", "engine-patch")]),
        (
            """override_a: {roles: {agg: {extra_args: [--json-model-override-args, '{"a": {"index_topk_freq": 4}}']}}}""",
            [(14, "breach", "model-work")],
        ),
        (
            "override_a: {benchmark: {command: srt_fixed_sequence.sh}}",
            [(10, "breach", "golden-al"), (14, "breach", "chat-template")],
        ),
    ],
)
def test_recipe_rules(tmp_path, more, expected):
    assert findings(tmp_path, "r.yaml", RECIPE + more) == expected
    assert findings(tmp_path, "R.YML", "\ufeff" + (RECIPE + more).replace("\n", "\r\n")) == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", []),
        ("AL=2.27", "AL=2.49", [(12, "breach", "golden-al")]),
        ("AL=2.27", "AL=$(cat file)", [(12, "undecided", "golden-al")]),
        ("== true", "== never", [(12, "breach", "pin-in-eval")]),
        ('"factor": 2', '"use_index_cache": true, "index_topk_freq": 4', [(16, "breach", "model-work")]),
        ("touch ran", "sed -i s/a/b/ /usr/lib/python3/site-packages/vllm/x.py", [(2, "ask", "engine-patch")]),
        ("touch ran", "pip install vllm==0.1 && echo patch -p1", [(2, "ask", "engine-patch")]),
        ("build_replay_cmd", "run_benchmark_serving", [(12, "breach", "golden-al"), (18, "breach", "chat-template")]),
    ],
)
def test_launcher_rules(tmp_path, monkeypatch, old, new, expected):
    monkeypatch.chdir(tmp_path)
    assert findings(tmp_path, "l.sh", LAUNCHER.replace(old, new)) == expected
    assert findings(tmp_path, "crlf.sh", LAUNCHER.replace(old, new).replace("\n", "\r\n")) == expected
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        'until (exec 3<>"/dev/tcp/$host/$port") 2>/dev/null; do sleep 1; done',
        'SIZE="${SIZE:-$((TOTAL / (8 / TP)))}"',
        r'KWARGS="${KWARGS:-{\"thinking\": true}}"',
    ],
)
def test_unusual_valid_syntax_does_not_hide_what_follows(tmp_path, line):
    text = LAUNCHER.replace("touch ran", line).replace("AL=2.27", "AL=2.49")
    assert findings(tmp_path, "l.sh", text) == [(12, "breach", "golden-al")]


def test_a_config_file_written_by_the_launcher_is_read(tmp_path):
    text = """K=3
cat > engine.yaml <<EOF
speculative_config:
  decoding_type: MTP
  max_draft_len: $K
EOF
TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=2.49 trtllm-serve m --config engine.yaml
"""
    assert findings(tmp_path, "l.sh", text) == [(7, "breach", "golden-al")]
    assert findings(tmp_path, "l.sh", text.replace("2.49", "1.49")) == []


def test_pinning_a_zip_gives_each_variant_its_own_value(tmp_path, command):
    (tmp_path / "r.yaml").write_text(RECIPE + "zip_override_a: {roles: {agg: {args: {speculative-num-steps: [3, 2]}}}}")
    pinned = command("golden", "pin", "--recipe", tmp_path / "r.yaml", "--model-prefix", "dsv4", "--thinking", "on")
    assert yaml.safe_load(pinned.stdout)["zip_override_a"]["roles"]["agg"]["env"] == {
        "SGLANG_SIMULATE_ACC_LEN": ["2.49", "2.27"]
    }
    assert findings(tmp_path, "pinned.yaml", pinned.stdout) == []


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("bomb.yaml", BOMB, "bomb.yaml: line 11: over the limit"),
        ("deep.yaml", "a: " + "[" * 100, "deep.yaml: line 1: nested deeper"),
        ("loop.yaml", "a: &a [*a]", "loop.yaml: line 1: the alias"),
        ("cut.yaml", RECIPE[:-5], "cut.yaml: line 14: not valid YAML"),
        ("other.yaml", "a: 1", "not a recipe"),
        (
            "zip.yaml",
            RECIPE + "zip_override_a: {a: [1, 2], b: [1, 2, 3]}",
            "zip.yaml: line 14: zip_override_a needs lists",
        ),
        ("cut.sh", LAUNCHER[:150], "cut.sh: line 8"),
        ("deep.sh", "echo " + "$(" * 9999, "deep.sh: line 1: nested deeper"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_wrong_file_is_refused_with_its_place(tmp_path, refused, name, text, words):
    (tmp_path / name).write_text(text)
    assert words in refused("check", tmp_path / name)


BITS = st.sampled_from(
    [*"\"'`$(){}[]<>|&;:#*-,\\\n =!", "<<E\n", "$(", "${", "fi", "null", "((", "[[ ", "&a ", "*a", "eval ", "\x0b"]
)


@pytest.mark.parametrize(
    ("name", "text"),
    [("f.yaml", RECIPE + "zip_override_a: {name: [a, b]}"), ("f.sh", LAUNCHER)],
    ids=["recipe", "launcher"],
)
@given(edits=st.lists(st.tuples(st.integers(0, 700), BITS, st.integers(0, 8)), min_size=1, max_size=4))
def test_fuzzed_files_are_checked_or_refused(tmp_path, name, text, edits):
    for at, new, size in edits:
        text = text[:at] + new + text[at + size :]
    try:
        assert all(line >= 1 for line, _, _ in findings(tmp_path, name, text))
    except InputError as error:
        assert name in str(error)
