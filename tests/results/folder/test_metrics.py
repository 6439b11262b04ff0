import pytest

from loadgen.base.model import Series
from loadgen.results.figures.windows import read_windows
from loadgen.results.folder.metrics import MetricsWriter, replay_metrics


@pytest.mark.parametrize(
    ("cause", "flag", "refused"),
    [
        ("any words", True, True),
        ("any words", False, False),
        ("cannot connect to w:80", False, True),  # as stored before the flag existed
    ],
)
def test_counters_start_from_zero_only_if_the_worker_had_refused_connections(tmp_path, cause, flag, refused):
    writer = MetricsWriter()
    writer.announce("w", None)
    writer.gap("w", 10**9, cause, flag)
    writer.sample("w", 2 * 10**9, [Series("vllm:generation_tokens_total", {}, "counter")], {0: 40.0})
    writer.sample("w", 3 * 10**9, [], {0: 50.0})
    (path := tmp_path / "metrics").write_bytes(writer.take())
    assert [failure for _, _, failure in replay_metrics(path)] == [(cause, refused), None, None]
    assert read_windows(path, 0)[0].increase.tolist() == [50 if refused else 10]
