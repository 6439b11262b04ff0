import gzip
import json
import lzma
import zipfile

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from loadgen.base.errors import InputError
from loadgen.workload.corpus import open_corpus
from loadgen.workload.describe import describe
from loadgen.workload.formats import weka as reader
from tests.support import ROOT, call, subagent, weka

TRACES = [weka([call(0, 3), subagent(2, 3, [call(2, 2, first=50)]), call(9, 5)], name) for name in "ab"]
LINES = "".join(json.dumps(trace) + "\n" for trace in TRACES)
TABLE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03.9799600,4808,10\n2023-11-16 18:17:04.0319600,3180,8\n"
)


def plans(path):
    corpus = open_corpus(str(path))
    return [describe(corpus.load(index)) for index in range(len(corpus))]


def saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("bom.jsonl", "\ufeff" + LINES),
        ("crlf.jsonl", "\r\n" + LINES.replace("\n", "\r\n\r\n")),
        ("upper.JSONL", LINES.replace('"requests"', '"Requests"').replace('"in"', '"IN"').replace('"n"', '"N"')),
        ("model.jsonl", LINES.replace('"m"', '" M"', 1)),
        ("spreadsheet.jsonl", LINES.replace("[0, 1,", '[0.0, "1",')),
        ("utf16.jsonl", LINES.encode("utf-16")),
        ("utf16be.jsonl", ("\ufeff" + LINES).encode("utf-16-be")),
        ("utf16.jsonl.gz", gzip.compress(LINES.encode("utf-16"))),
        ("bom.jsonl.gz", gzip.compress(LINES.encode("utf-8-sig"))),
        ("list.json", json.dumps(TRACES, indent=2)),
        ("no-suffix", LINES.strip()),
        ("t.jsonl.gz", gzip.compress(LINES.encode())),
        ("t.jsonl.xz", lzma.compress(LINES.encode())),
        ("t.jsonl.zst", zstandard.compress(LINES.encode())),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, data):
    assert plans(saved(tmp_path, name, data)) == plans(saved(tmp_path, "clean.jsonl", LINES))


def test_stray_files_beside_the_traces_are_passed_over(tmp_path):
    (folder := tmp_path / "traces").mkdir()
    for trace in TRACES:
        saved(folder, f"{trace['id']}.json", json.dumps(trace, indent=1))
    for name, data in {"README.md": "# hi", ".DS_Store": "\0", "._a.json": "\0", "stats.json": '{"n": 2}'}.items():
        saved(folder, name, data)
    with zipfile.ZipFile(tmp_path / "traces.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, f"traces/{path.name}")
    assert plans(folder) == plans(tmp_path / "traces.zip") == plans(saved(tmp_path, "clean.jsonl", LINES))
    assert "stats.json" in open_corpus(str(folder)).notes[0]


def test_a_stray_file_that_is_not_utf8_is_passed_over(tmp_path):
    saved(tmp_path, "notes.csv", "été;où\n".encode("cp1252"))
    clean = saved(tmp_path, "clean.jsonl", LINES)
    assert plans(tmp_path) == plans(clean)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_utf8_file_is_read_in_place(tmp_path, encoding):
    path = saved(tmp_path, "t.jsonl", LINES.encode(encoding))
    assert [span.store for span in open_corpus(str(path)).spans] == [path, path]


@pytest.mark.parametrize(
    "data", [TABLE.replace(",", ";"), TABLE.replace(",", "\t").lower(), f"\ufeffMy log\r\n\r\n{TABLE}\n,,\n"]
)
def test_a_table_as_a_spreadsheet_saves_it(tmp_path, data):
    assert plans(saved(tmp_path, "odd.csv", data)) == plans(saved(tmp_path, "clean.csv", TABLE))


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("cut.jsonl", LINES[:-30], "cut.jsonl: line 2, column"),
        ("cut.jsonl.gz", gzip.compress(LINES.encode())[:-20], "cut.jsonl.gz: cannot be unpacked"),
        ("empty.json", "", "empty.json: is empty"),
        ("notes.txt", "hello", "notes.txt: line 1: not a known trace format"),
        ("neg.json", json.dumps(weka([call(0, 1), call(1, 1, out=-4)])), "neg.json: requests[1]: 'out' must be"),
        ("deep.json", json.dumps(weka([call(0, 1), subagent(1, 1, [subagent(1, 1, [])])])), "only one level deep"),
        ("nest.json", '{"requests":' + "[" * 5000 + "]" * 5000 + "}", "nest.json: line 1"),
        ("row.csv", TABLE + "2023-11-16 18:17:05,many,8\n", "row.csv: line 4: 'input' must be a number"),
        ("bomb.jsonl.zst", zstandard.compress(bytes(200 << 20)), "over the limit"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_wrong_file_is_named_with_its_place_and_cause(tmp_path, refused, name, data, words):
    assert words in refused("traces", "plan", saved(tmp_path, name, data))


ODD = st.sampled_from([None, -1, 0, 1, 64, 2**70, 1e308, 0.5, "x", "7", [], {}, [1, 2], [[1]], True, "subagent"])
KEYS = st.sampled_from(
    ["t", "type", "in", "out", "hash_ids", "api_time", "requests", "duration_ms", "block_size", "id"]
)


@given(st.lists(st.tuples(st.integers(0, 4), KEYS, ODD), max_size=4))
def test_fuzzed_traces_are_read_or_refused(changes):
    trace = json.loads(json.dumps(TRACES[0]))
    places = [trace, *trace["requests"], trace["requests"][1]["requests"][0]]
    for index, key, value in changes:
        places[index][key] = value
    try:
        assert describe(reader.read_trace(trace, "fuzz"))["streams"][0]["turns"]
    except InputError as error:
        assert str(error).startswith("fuzz: ")


def test_the_bundled_sessions_are_the_generators_and_fit_the_real_corpus(tmp_path, command):
    command("traces", "synth", "--out", tmp_path / "again.jsonl")
    bundled = ROOT / "traces/synthetic.jsonl.xz"
    assert (tmp_path / "again.jsonl").read_bytes() == lzma.decompress(bundled.read_bytes())
    assert bundled.stat().st_size < 2_000_000
    figures = json.loads(command("traces", "stats", "--json", "--duration", 1, "--conc", 1).stdout)
    real = {"input_tokens": (104_000, 238_000), "output_tokens": (216, 900), "wait_s": (10, 120)}
    for name, expected in real.items():
        assert (figures[name]["p50"], figures[name]["p90"]) == pytest.approx(expected, rel=0.1)
    assert figures["turns_per_session"]["p50"] == pytest.approx(44, rel=0.1)
    assert figures["ideal_hit"] == pytest.approx(0.96, abs=0.005)
    assert figures["streams_per_session"]["p90"] > 1


def test_conversations_keep_their_text_and_convert_without_it(tmp_path, command, refused):
    talk = [("system", "Be brief"), ("human", "secret " * 200), ("gpt", "Yes indeed"), ("human", "More"), ("gpt", "No")]
    path = saved(tmp_path, "s.json", json.dumps([{"conversations": [{"from": r, "value": v} for r, v in talk]}]))
    body = json.loads(command("traces", "plan", path, "--body", 1).stdout)
    assert [m["content"][-4:] for m in body["messages"]] == ["rief", "ret ", "deed", "More"]
    assert command("traces", "convert", path, "--out", tmp_path / "weka").returncode == 0
    assert "secret" not in next((tmp_path / "weka").iterdir()).read_text()
    assert [turn["hit_blocks"] for turn in plans(tmp_path / "weka")[0]["streams"][0]["turns"]] == [0, 3]
    assert "never overwritten" in refused("traces", "convert", path, "--out", tmp_path / "weka")
