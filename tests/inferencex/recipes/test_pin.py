import json

import pytest

from loadgen.golden.curves import load_curves
from loadgen.inferencex.recipes.check import check_file
from loadgen.inferencex.recipes.launch import ENGINES

CURVES = load_curves()
EAGLE3, MTP, DSPARK = "minimaxm3_eagle3_gqa", "dsv4_mtp", "dsv4-pro-0813-dspark"
DFLASH = "kimi-k3.1-pro__dflash__kimi-k3.1-dflash2-preview__default-block"
DRAFT_IN_THE_MODEL = (
    DSPARK,
    "dsv41flash_dspark",
    "dsv41flash1017_dspark",
    "minimax-m3.1-flash__dspark__native__probabilistic-block",
)
DRAFT_IN_A_SUBFOLDER = "mimo-v2.6-flash-rl__dflash__native__default-default"
RECIPE = """schema: 2
name: r
engine: {engine}
model: {{path: m}}
roles:
  agg:
    args: {{{args}}}
benchmark: {{command: bash srt_agentic.sh}}
"""


def pin(curve, engine, words="", *flags):
    point = [curve, "--thinking", "on", "--k", 3]
    return ["golden", "pin", *point, "--engine", engine, "--json", *flags, "--", *words.split()]


def settings(done):
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    args = dict(zip(printed["args"][::2], printed["args"][1::2], strict=True))
    assert len(args) * 2 == len(printed["args"])
    return args | json.loads(args.get("--speculative-config", "{}")) | printed["config"].get("speculative_config", {})


def draft_of(done):
    names = "model", "speculative_model", "--draft-model", "--speculative-draft-model-path", "--speculative-draft-model"
    return [value for name, value in settings(done).items() if name in names]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_bundled_curve_has_its_draft_or_is_refused(command, refused, engine):
    for curve in CURVES:
        method = curve.select["method"]
        if (engine, method) == ("atom", "dflash"):
            assert "atom has no method dflash; it has mtp, eagle3, dspark" in refused(*pin(curve.name, engine))
        elif curve.name == DRAFT_IN_A_SUBFOLDER:
            assert "give it with --draft-model" in refused(*pin(curve.name, engine))
        elif method == "mtp" or curve.name in DRAFT_IN_THE_MODEL:
            assert draft_of(command(*pin(curve.name, engine))) == []
        else:
            assert draft_of(command(*pin(curve.name, engine))) == [curve.draft_model]


def test_vllm_drafts_as_the_curve_was_measured(command):
    assert draft_of(command(*pin("kimik2.5_eagle3", "vllm"))) == ["lightseekorg/kimi-k2.5-eagle3-mla"]
    for name in DRAFT_IN_THE_MODEL:
        assert settings(command(*pin(name, "vllm")))["draft_sample_method"] == "probabilistic"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_curve_with_no_draft_says_how_to_give_one(tmp_path, command, refused, engine):
    curve = tmp_path / "mine.yaml"
    curve.write_text("format: 1\nselect: {method: eagle3}\nacceptance_length: {thinking_on: {3: 2.5}}\n")
    assert "give it with --draft-model" in refused(*pin(curve, engine))
    assert draft_of(command(*pin(curve, engine, "", "--draft-model", "/d"))) == ["/d"]
    curve.write_text(curve.read_text().replace("eagle3", "novel"))
    assert f"{engine} has no method novel" in refused(*pin(curve, engine))


@pytest.mark.parametrize(
    ("engine", "words", "own"),
    [
        ("sglang", "--speculative-draft-model-path /own", True),
        ("sglang", "--speculative-draft-model /own", True),
        ("sglang", "--speculative-algorithm EAGLE3 --speculative-num-steps 3 --speculative-draft-model /own", True),
        ("sglang", "--speculative-algorithm EAGLE3 --speculative-num-steps 3", False),
        ("atom", "--draft-model /own", True),
        ("atom", "--method eagle3 --num-speculative-tokens 3", False),
        ("vllm", '--speculative-config {"method":"eagle3","model":"/own","num_speculative_tokens":3}', True),
        ("vllm", "--speculative-config.method eagle3 --speculative-config.num_speculative_tokens 3", False),
    ],
)
def test_the_draft_is_the_flags_then_the_commands_then_the_curves(command, engine, words, own):
    assert draft_of(command(*pin(EAGLE3, engine, words))) == ["/own" if own else "Inferact/MiniMax-M3-EAGLE3-GQA"]
    assert draft_of(command(*pin(EAGLE3, engine, words, "--draft-model", "/d"))) == ["/d"]


@pytest.mark.parametrize(
    ("curve", "words", "cause"),
    [
        (DFLASH, "algorithm DFLASH dflash-block-size 4", None),
        (DFLASH, "algorithm DFLASH num-draft-tokens 4 eagle-topk 4", None),
        (DFLASH, "algorithm DFLASH dflash-block-size 3", "K=2"),
        (DFLASH, "dflash-block-size 8", "K=7"),
        (DFLASH, "algorithm DFLASH dflash-block-size 4 num-draft-tokens 8", "num-draft-tokens gives K=7"),
        (DSPARK, "algorithm DSPARK dspark-block-size 3", None),
        (DSPARK, "algorithm DSPARK num-draft-tokens 4", None),
        (MTP, "algorithm EAGLE num-steps 3 eagle-topk 1", None),
        (MTP, "algorithm EAGLE num-steps 3 eagle-topk 4", "speculative-eagle-topk is 4"),
        (MTP, "eagle-topk 4", "speculative-eagle-topk is 4"),
        (MTP, "algorithm MTP num-steps 3", "sglang has no method mtp"),
    ],
)
def test_sglangs_own_flags(command, refused, curve, words, cause):
    names, values = words.split()[::2], words.split()[1::2]
    arguments = pin(curve, "sglang", " ".join(f"--speculative-{n} {v}" for n, v in zip(names, values, strict=True)))
    if cause is None:
        assert command(*arguments).returncode == 0
    else:
        assert cause in refused(*arguments)


def test_sglang_gets_the_topk_that_it_cannot_start_without(command):
    done = command(*pin(MTP, "sglang", "--speculative-algorithm NEXTN --speculative-num-steps 3"))
    assert settings(done)["--speculative-eagle-topk"] == "1"


def test_vllms_shorthands_are_read_and_not_repeated(command, refused):
    words = "--spec-method eagle3 --spec-model /own --spec-tokens 3"
    config = json.loads(settings(command(*pin(EAGLE3, "vllm", words)))["--speculative-config"])
    assert config == {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.78}
    replaced = settings(command(*pin(EAGLE3, "vllm", words, "--draft-model", "/d")))
    assert replaced["model"] == "/d" and "--spec-model" not in replaced
    assert "K=2" in refused(*pin(EAGLE3, "vllm", words.replace("tokens 3", "tokens 2")))
    assert "K=2" in refused(*pin(MTP, "vllm", '-sc {"method":"mtp","num_speculative_tokens":2}'))


def test_a_tree_is_allowed_with_no_pin(command):
    done = command(*pin(MTP, "sglang", "--speculative-eagle-topk 4", "--eval"))
    assert settings(done)["--speculative-eagle-topk"] == "4"


def test_a_draft_model_that_cannot_be_used_is_refused(refused):
    assert "no draft model with mtp" in refused(*pin(MTP, "atom", "", "--draft-model", "/d"))
    assert "--draft-model needs" in refused(*pin(EAGLE3, "vllm", "", "--draft-model", ""))
    assert "--draft-model needs" in refused("golden", "pin", "--recipe", "r.yaml", "--draft-model", "/d")


@pytest.mark.parametrize(
    ("engine", "prefix", "args", "cause", "breach"),
    [
        (
            "sglang",
            "dsv4",
            "speculative-algorithm: EAGLE, speculative-num-steps: 3, speculative-eagle-topk: 4",
            "speculative-eagle-topk is 4, but SGLang takes the pin only with 1",
            True,
        ),
        (
            "atom",
            "kimik3.1",
            "method: dflash, num-speculative-tokens: 3, draft-model: d",
            "atom has no method dflash; it has mtp, eagle3, dspark",
            True,
        ),
        (
            "vllm",
            "kimik2.5",
            "speculative-config: {method: eagle3, num_speculative_tokens: 3}",
            "eagle3 needs a draft model; set model to lightseekorg/kimi-k2.5-eagle3-mla",
            False,
        ),
    ],
)
def test_a_recipe_that_would_not_run_is_not_pinned(tmp_path, command, refused, engine, prefix, args, cause, breach):
    path = tmp_path / "r.yaml"
    path.write_text(RECIPE.format(engine=engine, args=args))
    arguments = ["golden", "pin", "--recipe", path, "--model-prefix", prefix, "--thinking", "on"]
    assert f"line 7: {cause}" in refused(*arguments)
    assert command(*arguments, "--eval").returncode == 0
    found = [(f.line, f.message) for f in check_file(str(path), CURVES, prefix, "on") if f.level == "breach"]
    assert found == ([(7, cause)] if breach else [])


TOKENSPEED = "speculative-algorithm: MTP, speculative-num-steps: 3, speculative-num-draft-tokens: 4"
DSV4 = ["--model-prefix", "dsv4", "--thinking", "on"]


def test_tokenspeed_is_pinned_with_greedy_sampling_and_unpinned_without(tmp_path, command):
    (tmp_path / "r.yaml").write_text(RECIPE.format(engine="tokenspeed", args=TOKENSPEED))

    def args(*flags):
        return json.loads(command("golden", "pin", "--json", "--recipe", *flags).stdout)["recipe"]["roles"]["agg"][
            "args"
        ]

    pinned = args(tmp_path / "r.yaml", *DSV4, "--out", tmp_path / "pinned.yaml")
    assert (pinned["synthetic-acceptance-length"], pinned["sampling-backend"]) == (2.49, "greedy")
    assert command("check", tmp_path / "pinned.yaml", *DSV4, "--strict").returncode == 0
    for_eval = args(tmp_path / "pinned.yaml", "--eval")
    assert "synthetic-acceptance-length" not in for_eval and for_eval["sampling-backend"] == "flashinfer"
    assert settings(command(*pin(DSPARK, "tokenspeed")))["--speculative-num-steps"] == "3"


@pytest.mark.parametrize(
    ("args", "breach"),
    [
        (
            f"{TOKENSPEED}, synthetic-acceptance-length: 3.95, sampling-backend: greedy",
            "pins AL 3.95, but golden is 2.49",
        ),
        (f"{TOKENSPEED}, synthetic-acceptance-length: 2.49", "needs sampling-backend greedy"),
        (f"{TOKENSPEED}, speculative-eagle-topk: 2", "TokenSpeed takes the pin only with 1"),
        (TOKENSPEED.replace("4", "6"), "speculative-num-steps gives K=3 but speculative-num-draft-tokens gives K=5"),
        ("speculative-config: {method: mtp, num_speculative_tokens: 3}", "refuses speculative-config"),
    ],
)
def test_what_is_wrong_for_tokenspeed_is_a_breach(tmp_path, command, args, breach):
    (tmp_path / "r.yaml").write_text(RECIPE.format(engine="{type: tokenspeed}", args=args))
    done = command("check", tmp_path / "r.yaml", *DSV4)
    assert done.returncode == 1 and breach in done.stdout


def test_a_launcher_of_tokenspeed_is_checked(tmp_path, command):
    flags = (
        "--speculative-algorithm MTP --speculative-num-steps 3 --synthetic-acceptance-length 3 --sampling-backend $B"
    )
    (tmp_path / "l.sh").write_text(f"B=flashinfer\nexec ts serve --model m {flags}\n")
    printed = command("check", tmp_path / "l.sh", *DSV4).stdout
    assert "pins AL 3, but golden is 2.49" in printed and "needs sampling-backend greedy" in printed


def test_a_role_with_an_engine_of_its_own_is_not_read_as_the_recipes(tmp_path, refused):
    text = RECIPE.format(engine="vllm", args="with-mtp: true").replace("  agg:\n", "  agg:\n    engine: tilert\n")
    (tmp_path / "r.yaml").write_text(text)
    assert "no role that generates runs on vLLM" in refused("golden", "pin", "--recipe", tmp_path / "r.yaml", *DSV4)
