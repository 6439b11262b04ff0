import json

import pytest

from tests.support import call, weka
from tests.workload.support import row, turns


def log_in_blocks_of(size, partial):
    counts = (3, 8, 20, 41)
    return [
        row(size * n + size // 2, [0, 1, *range(100 * n, 101 * n - 2 + partial)], timestamp=100 * n) for n in counts
    ]


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("size", [16, 64, 512, 1024])
def test_the_block_size_follows_from_ids_and_lengths(read, size, partial):
    corpus = read(log_in_blocks_of(size, partial))
    assert (corpus.load(0).block_size, corpus.notes) == (size, [])
    assert turns(corpus, "hit_blocks") == [[(0,)], [(2,)], [(2,)], [(2,)]]


@pytest.mark.parametrize("lengths", [(4096, 4096, 4096), (300, 9000, 70_000)])
def test_ids_that_settle_no_block_size_name_the_option(read, lengths):
    rows = [row(tokens, [1, 2], timestamp=0) for tokens in lengths]
    assert "--block-size" in read(rows).notes[0]
    assert read(rows, block_size=100).load(0).block_size == 100


def test_a_weka_trace_is_held_against_its_ids_too(read, tmp_path, command):
    trace = weka([call(t, blocks) | {"in": 16 * blocks} for t, blocks in enumerate((40, 50, 60))])
    assert "fit blocks of 16" in read([trace]).notes[0]
    assert "--time-unit is not used" in read([trace], time_unit="ms").notes[1]
    del trace["block_size"]
    assert read([trace]).load(0).block_size == 16
    command("traces", "convert", tmp_path / "t.jsonl", "--out", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["block_size"] == 16


def test_an_id_under_another_prefix_is_no_hit(read):
    prompts = [[1, 7, 8], [2, 5, 6], [1, 5, 6], [1, 7, 6], [2, 5, 6]]
    corpus = read([row(48, ids, timestamp=t, chat_id=t) for t, ids in enumerate(prompts)])
    assert turns(corpus, "hit_blocks") == [[(0,)], [(0,)], [(1,)], [(2,)], [(3,)]]
