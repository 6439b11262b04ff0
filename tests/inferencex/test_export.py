import json

import pytest

from loadgen import load_run
from tests.report.folders import record, write_run


def test_itl_spans_silent_tokens_and_not_hidden_ones_but_the_export_keeps_the_harnesss_formulas(tmp_path, command):
    silent = record(chunks=101, silent_chunks=80, silent_tail_ns=8 * 10**8)
    hidden = record(session=1) | {"output_tokens": 201, "hidden_tokens": 100}
    command("report", write_run(tmp_path, [silent, hidden]), "--aiperf")
    itl = load_run(tmp_path).summary["itl_s"]
    assert (itl["mean"], itl["std"]) == pytest.approx((0.01, 0))
    exported = [json.loads(line)["metrics"] for line in (tmp_path / "profile_export.jsonl").read_text().splitlines()]
    assert [each["inter_token_latency"]["value"] for each in exported] == pytest.approx([2, 5])
    assert [each["request_latency"]["value"] for each in exported] == pytest.approx([400, 1200])
