import pytest

from loadgen.base.model import Reply
from loadgen.load.client.idle_close import IdleClose


@pytest.mark.parametrize(
    ("connect_ms", "answer_ms", "body_mb", "closed_ms", "resent"),
    [
        (0.1, 50, 0, 1, True),
        (0.1, 50, 0, 500, False),
        (600, 900, 0, 650, True),  # a slow network
        (600, 900, 0, 2000, False),
        (0.1, 300, 0, 310, True),  # a slow network behind a tunnel on this host
        (0.1, 2000, 0, 1000, False),  # a slow server
        (1, 50, 8, 700, True),  # a large body
        (1, 50, 8, 2000, False),
    ],
)
def test_only_a_close_within_a_round_trip_is_an_idle_one(connect_ms, answer_ms, body_mb, closed_ms, resent):
    idle_close = IdleClose()
    for slower in 1, 30:
        idle_close.note_connect(round(connect_ms * slower * 1e6))
        idle_close.note_answer(round(answer_ms * slower * 1e6))
    assert idle_close.explains(Reply(sent_ns=0, end_ns=closed_ms * 10**6), body_mb * 10**6) == resent
