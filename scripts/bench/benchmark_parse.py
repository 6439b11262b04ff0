"""The CPU time to parse and pickle one trace of each awkward shape, as its requests grow.

    python -m scripts.bench.benchmark_parse [REQUESTS...]

It fails if a request costs over three times as much in the largest trace as in the smallest.
"""

import pickle
import sys
import time

from loadgen.workload.formats.weka import read_trace
from tests.workload.sessions.shapes import SHAPES

MAX_GROWTH = 3


def cpu_s(requests: list[object]) -> float:
    start = time.process_time()
    pickle.dumps(read_trace({"id": "t", "requests": requests}, "t"))
    return time.process_time() - start


sizes = sorted(map(int, sys.argv[1:])) or [400, 4000, 20_000]
print(f"{'requests':<30}", *(f"{size:>9,}" for size in sizes), "   growth a request")
worst = 0.0
for shape in SHAPES:
    repeats = [max(1, 4000 // size) for size in sizes]  # a short time is below the clock's resolution
    times = [sum(cpu_s(shape(size)) for _ in range(n)) / n for size, n in zip(sizes, repeats, strict=True)]
    growth = times[-1] / sizes[-1] / (times[0] / sizes[0])
    worst = max(worst, growth)
    print(f"{shape.__name__:<30}", *(f"{each:>7.3f} s" for each in times), f"{growth:>6.1f}", flush=True)
sys.exit(worst > MAX_GROWTH)
