"""Parsing traces on demand, and ahead of the cursor."""

import asyncio
import contextlib
import pickle

from loadgen.run.trace_loader import TraceLoader
from loadgen.workload.corpus import open_corpus
from tests.support import growing, wait_until


def test_traces_ahead_of_the_cursor_are_parsed_and_a_broken_one_is_told_only_when_wanted(tmp_path):
    traces = growing(tmp_path / "traces", count=4, turns=2)
    (traces / "1.json").write_text('{"id": "bad", "requests": [{"t": 0}]}')
    corpus, broken = open_corpus(str(traces)), []

    async def main():
        with contextlib.closing(TraceLoader(corpus, len)) as loader:
            loader.on_broken = lambda position, _: broken.append(position)
            loader.prefetch([1, 2])
            await asyncio.to_thread(wait_until, lambda: loader.parsed(2))
            assert not broken and loader.parsed(3) is None
            answer = asyncio.get_running_loop().create_future()
            loader.fetch(1, answer.set_result)
            assert pickle.loads(await answer) == corpus.load(2) and broken == [1]

    asyncio.run(main())
