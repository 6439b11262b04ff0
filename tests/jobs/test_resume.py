import json
import shutil

import pytest

from loadgen.workload.prompt import codetext
from tests.support import Mock, Ran, call, cli, weka

FEW = ["--requests", 3, "--warmup", 0, "--start", "0,0", "--no-metrics", "--resume"]


def vocabulary(*words):
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(["?", *words])}, "unk_token": "?"}
    return json.dumps({"model": model, "pre_tokenizer": {"type": "Whitespace"}})


def test_a_point_whose_server_had_crashed_is_set_aside_and_played_again(tmp_path):
    down = True
    with Mock(lambda e: e.whole(500, "engine dead") if down and not e.probe else e.stream()) as mock:
        flags = ["replay", "--url", mock.url, "--isl", 100, "--conc", 1, "--out", tmp_path, *FEW]
        cli(*flags)
        failed, down = (tmp_path / "conc_1/requests.jsonl").read_bytes(), False
        cli(*flags)
        assert Ran(tmp_path / "conc_1").reasons == [] and "finished already" in cli(*flags).stderr
    assert (tmp_path / "conc_1.unfinished-1/requests.jsonl").read_bytes() == failed


def test_a_point_that_the_client_spoiled_is_played_again(tmp_path):
    with Mock() as mock:
        flags = ["replay", "--url", mock.url, "--isl", 100, "--conc", 1, "--out", tmp_path, *FEW]
        cli(*flags)
        shutil.rmtree(tmp_path / "conc_1/shards/0")
        (tmp_path / "conc_1/requests.jsonl").unlink()
        assert "again" in cli(*flags).stderr and Ran(tmp_path / "conc_1").reasons == []


@pytest.mark.parametrize("name", ["traces", "tokenizer", "chat template", "--corpus text", "model"])
def test_changed_inputs_are_refused_also_for_a_point_that_is_not_asked_for(tmp_path, name):
    inputs = {
        "traces": [json.dumps(weka([call(0, blocks)])) for blocks in (1, 2)],
        "tokenizer": [vocabulary("a"), vocabulary("b")],
        "chat template": [lead + "{% for m in messages %}{{ m.content }} {% endfor %}" for lead in ("a ", "b ")],
        "--corpus text": [codetext.generate(3000) + last for last in ("a", "b")],
    }
    flags = ["replay", "--out", tmp_path / "out", "--skip-preflight", *FEW]
    for each, texts in inputs.items():
        (tmp_path / each).write_text(texts[0])
    for each, flag in zip(inputs, ("--traces", "--tokenizer", "--chat-template", "--corpus"), strict=True):
        flags += [flag, tmp_path / each]
    with Mock() as mock:
        done = cli(*flags, "--url", mock.url, "--conc", 1)
        assert done.returncode != 2 and Ran(tmp_path / "out/conc_1").reasons == [], done.stderr
        if name == "model":
            mock.pages["/v1/models"] = {"data": [{"id": "another"}]}
        else:
            (tmp_path / name).write_text(inputs[name][1])
        done = cli(*flags, "--url", mock.url, "--conc", 2)
    assert done.returncode == 2 and f"the {name} of" in done.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["conc_1"]
