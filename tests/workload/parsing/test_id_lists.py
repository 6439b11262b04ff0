import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.workload.parsing.id_lists import parse_with_id_arrays

OPENING = list(range(1000, 1020))


@given(st.lists(st.lists(st.sampled_from([1, 12, 123, -5, 2**40]), max_size=6), max_size=6), st.sampled_from([None, 1]))
def test_the_quick_parse_gives_the_ids_of_the_full_one(ends, indent):
    lists = [[], *(OPENING + end for end in ends), []]
    requests = [{"hash_ids": ids, "note": '"hash_ids": [7]'} for ids in lists]
    top = parse_with_id_arrays(json.dumps({"requests": [{"requests": requests}]}, indent=indent).encode())
    assert [entry["hash_ids"].tolist() for entry in top["requests"][0]["requests"]] == lists


@pytest.mark.parametrize("end", [",", ",1.5", ',"3"', ",[4]", ",,2", f",{2**63}"])
def test_any_other_list_is_left_to_the_full_parse(end):
    ids = ",".join(map(str, OPENING))
    text = f'{{"requests": [{{"hash_ids": [{ids},9]}}, {{"hash_ids": [{ids}{end}]}}]}}'
    assert parse_with_id_arrays(text.encode()) is None
