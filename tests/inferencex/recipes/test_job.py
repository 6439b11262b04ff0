import json

import pytest

import loadgen
from loadgen.base.console import Console
from loadgen.jobs.options import with_recipe
from loadgen.jobs.search import Search
from tests.support import ROOT, cli, shared

RECIPE = """base:
  schema: 2
  name: r
  engine: vllm
  model: {path: m, container: vllm/vllm-openai:v1}
  roles:
    agg:
      workers: 2
      gpus: 4
      args:
        default-chat-template-kwargs: '{"thinking_mode": "enabled"}'
        speculative-config: {method: eagle3, model: M3-GQA, num_speculative_tokens: 3}
  benchmark: {command: bash srt_agentic.sh, env: {CONC: '3'}}
"""
JOB = ["--model-prefix", "minimaxm3"]


@pytest.fixture
def recipe(tmp_path):
    def write(more="", old="", new=""):
        (tmp_path / "r.yaml").write_text(RECIPE.replace(old, new) + more)
        return tmp_path / "r.yaml"

    return write


def options(recipe, **given):
    completed = with_recipe({"recipe": str(recipe), **given}, Console())
    return tuple(completed.get(name) for name in ("gpus", "conc", "thinking"))


@pytest.mark.parametrize(("length", "status"), [(2.78, 0), (2.76, 1), (3.5, 1)])
def test_a_pin_does_not_choose_its_own_curve(recipe, command, length, status):
    path = recipe(
        "", "tokens: 3", f"tokens: 3, rejection_sample_method: synthetic, synthetic_acceptance_length: {length}"
    )
    checked = command("check", path, *JOB)
    assert checked.returncode == status and "2.78 (minimaxm3_eagle3_gqa," in checked.stdout
    assert (
        json.loads(command("golden", "pin", "--recipe", path, *JOB, "--json").stdout)["variants"][0]["length"] == 2.78
    )


@pytest.mark.parametrize("verifier", ["standard", "block", "synthetic"])
@pytest.mark.parametrize(
    ("prefix", "method"), [("minimaxm3", "eagle3"), ("kimik3", "dspark, draft_sample_method: probabilistic")]
)
def test_what_pin_writes_passes_check(recipe, command, tmp_path, verifier, prefix, method):
    path = recipe("", "eagle3", f"{method}, rejection_sample_method: {verifier}")
    command("golden", "pin", "--recipe", path, "--model-prefix", prefix, "--out", tmp_path / "pinned.yaml")
    checked = command("check", tmp_path / "pinned.yaml", "--model-prefix", prefix)
    assert checked.returncode == 0 and "the pin is golden" in checked.stdout


@pytest.mark.parametrize("words", [["check"], ["golden", "pin", "--recipe"], ["replay", "--recipe"]])
def test_a_thinking_mode_that_contradicts_the_recipe_is_refused(recipe, refused, words):
    message = refused(*words, recipe(), *JOB, "--thinking", "off")
    assert "line 11: default-chat-template-kwargs turns thinking on, which contradicts --thinking off" in message


def test_flags_override_the_recipe_and_requests_override_the_server(recipe):
    assert options(recipe()) == (8, (3,), "on")
    assert options(recipe(), gpus=2, conc=5) == (2, 5, "on")
    assert options(recipe(), rate=1) == (8, None, "on")
    assert options(recipe("", "CONC: '3'", "AIPERF_EXTRA_INPUTS: 'a:1 thinking:false'")) == (8, None, "off")
    assert options(recipe("", "env: {CONC: '3'}", "concurrencies: 4x8"))[1] == (4, 8)
    plan = Search().plan({"recipe": recipe()})
    assert (plan.gpus, plan.conc, plan.thinking) == (8, 16, "on")


def test_variants_that_differ_give_nothing_and_say_so(recipe, capsys, refused):
    path = recipe("zip_override_a: {roles: {agg: {gpus: [1, 2]}}}")
    assert options(path) == (None, (3,), "on") and "gives no --gpus" in capsys.readouterr().err
    assert options(f"{path}:zip_override_a[1]")[0] == 4
    assert "--gpu-price needs --gpus, or one variant" in refused("replay", "--recipe", path, "--gpu-price", 2)


def test_what_a_recipe_cannot_give_is_refused(recipe, refused):
    assert "does not state its GPUs" in refused("replay", "--recipe", recipe("", "workers: 2", ""), "--gpu-price", 2)
    assert "r.yaml: line 9: gpus:" in refused("replay", "--recipe", recipe("", "gpus: 4", "gpus: many"))
    assert "give --model-prefix" in refused("replay", "--recipe", recipe())
    with pytest.raises(loadgen.InputError, match="several concurrencies"):
        loadgen.replay(recipe=recipe("", "CONC: '3'", "CONC_LIST: 1 2"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dsv4-sglang-pinned.yaml", (8, None, "on")),
        ("kimik3-vllm-pinned.yaml", (32, None, None)),
        ("minimaxm3-vllm-disagg-pinned.yaml", (8, None, "on")),
        ("qwen3.5-trtllm-disagg-pinned.yaml", (60, None, None)),
        ("glm5.2-atom-variants.yaml:override_tp4_c10", (4, (10,), None)),
    ],
)
def test_real_recipes(name, expected):
    assert options(shared("data/recipes") / name) == expected


def test_the_example_recipe_is_read_and_passes(command):
    assert options(ROOT / "scripts/srt-recipe.yaml") == (8, (8, 16, 32), None)
    assert command("check", ROOT / "scripts/srt-recipe.yaml", "--strict").returncode == 0


def test_a_run_records_what_its_recipe_gave(recipe, tmp_path):
    cli("replay", "--recipe", recipe(), *JOB, "--isl", 64, "--requests", 6, "--gpu-price", 2, "--out", tmp_path / "run")
    plan = loadgen.load_run(tmp_path / "run").plan
    assert (plan["gpus"], plan["conc"], plan["thinking"]) == (8, 3, "on")


def test_a_rule_passes_only_if_it_was_applied_and_found_nothing(recipe, command, tmp_path):
    def passed(path, *flags):
        findings = json.loads(command("check", path, *flags, "--json").stdout)["findings"]
        return {each["rule"] for each in findings if each["level"] == "pass"}

    every = passed(recipe(), *JOB, "--passed")
    assert len(every) == 8 and "pin-in-eval" not in every and not passed(recipe(), *JOB)
    assert every - passed(recipe(), "--passed") == {"golden-al"}
    one_bad = recipe("zip_override_a: {model: {container: [vllm/a, fork/b]}}")
    assert every - passed(one_bad, *JOB, "--passed") == {"upstream-image"}
    (tmp_path / "l.sh").write_text("echo hello\n")
    assert passed(tmp_path / "l.sh", "--passed") == {"engine-patch"}
