"""The CPU time and memory to read a folder of synthetic logs, and one of ten times the size.

    python -m scripts.bench.benchmark_logs [MB]

It fails if the larger takes over twelve times as long, or holds more than a quarter of its size in memory.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.workload.formats import logs

MB = 1 << 20
MAX_GROWTH, MAX_MEMORY_SHARE = 12, 0.25
TURNS = 40
TEXT = "some words of a tool's output " * 100
READ = """
import sys
from loadgen.workload.corpus import open_corpus
corpus = open_corpus(sys.argv[1])
print(sum(len(stream.turns) for index in range(len(corpus)) for stream in corpus.load(index).streams))
"""


def calls(number):
    return [(t := 60 * number + 9 * k, t + 4, 20_000 + 2000 * k, 18_000 + 2000 * k, 900) for k in range(TURNS)]


def claude_code(number):
    return logs.claude(calls(number), f"s{number}", f"m{number}-", toolUseResult=TEXT)


def litellm(number):
    own = {"proxy_server_request": TEXT * 3}
    return [
        row | own | {"request_id": f"{number}-{k}"} for k, row in enumerate(logs.litellm(calls(number), f"s{number}"))
    ]


def spans_with_text(number):
    texts = [f"{number} {k} {TEXT}" for k in range(2 * TURNS)]
    return [logs.spoken(*call[:2], *texts[: 2 * k + 1], trace=f"s{number}") for k, call in enumerate(calls(number))]


def measure(session, size_mb):
    """The requests, the CPU seconds and the peak memory in MB."""
    with tempfile.TemporaryDirectory() as folder:
        size = number = 0
        while size < size_mb * MB:
            number += 1
            size += Path(folder, f"{number}.jsonl").write_text("\n".join(map(json.dumps, session(number))))
        process = subprocess.Popen([sys.executable, "-c", READ, folder], stdout=subprocess.PIPE)
        requests, usage = int(process.stdout.read()), os.wait4(process.pid, 0)[2]
    return requests, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


large_mb = int(sys.argv[1]) if sys.argv[1:] else 1024
missed = False
for session in claude_code, litellm, spans_with_text:
    (_, small_s, small_mb), (requests, cpu_s, memory_mb) = measure(session, large_mb / 10), measure(session, large_mb)
    growth = f"{cpu_s / small_s:.1f} times that of a tenth; {memory_mb:.0f} MB against {small_mb:.0f}"
    print(f"{session.__name__}: {requests:,} requests in {cpu_s:.0f} s, {growth}")
    missed |= cpu_s > MAX_GROWTH * small_s or memory_mb > MAX_MEMORY_SHARE * large_mb
sys.exit(missed)
