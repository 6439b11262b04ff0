import json

import pytest

from tests.workload.formats import logs
from tests.workload.formats.logs import CALLS, SECRET
from tests.workload.support import streams

LETTER = json.dumps({"author": "/root", "recipient": "/root/worker", "content": SECRET})


@pytest.mark.parametrize(
    ("kind", "payload"),
    [
        ("response_item", {"type": "agent_message", "author": "/root"}),
        ("response_item", {"type": "message", "role": "assistant", "content": [{"text": LETTER}]}),
        ("inter_agent_communication", {"author": "/root"}),
        ("event_msg", {"type": "task_started"}),
    ],
)
def test_another_agents_message_ends_a_wait(read, kind, payload):
    records = logs.codex([CALLS[0], (92, 96, 1400, 1000, 20)])
    records[7] |= {"type": kind, "payload": payload}
    assert streams(read(records), "delay_s") == [[(None,), (90,)]]
