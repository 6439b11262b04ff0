"""Synthetic run folders, whose times are stated and not measured."""

from dataclasses import asdict

import numpy as np

from loadgen.base.files import write_json
from loadgen.base.model import Record
from loadgen.plan.options import make_plan
from loadgen.results.folder.folder import line

ORIGIN_NS = 1_800_000_000 * 10**9
OFFICIAL = {"url": "http://unused", "traces": "hf:semianalysisai/cc-traces-weka-062126"}


def ns(seconds):
    return ORIGIN_NS + round(seconds * 1e9)


def record(sent=0.0, ttft=0.2, itl=0.01, tokens=101, session=0, error=None, late=0.0, **more):
    last = sent + ttft + itl * (tokens - 1)
    stamps = {
        "due_ns": ns(sent - late),
        "sent_ns": ns(sent),
        "first_token_ns": ns(sent + ttft),
        "last_token_ns": ns(last),
    }
    counts = {"input_tokens": 1000, "planned_input_tokens": 1000, "cached_tokens": None, "output_tokens": tokens}
    about = {"request_id": "r", "phase": "profile", "shard": 0, "lane": session, "session": f"s{session}"}
    about |= {
        "stream": f"t{session}",
        "planned_output_tokens": tokens,
        "error": error and {"kind": error, "message": error},
    }
    return asdict(Record(**stamps | counts | about | {"end_ns": ns(last)} | more))


def write_run(path, records, events=(("end", 3600, {}),), stalls=(), setup=None, day=0, **options):
    plan = make_plan(**OFFICIAL | options)
    (path / "shards/0").mkdir(parents=True)
    about = {"model": "m", "tokenizer": {"name": "k"}, "traces": {"name": "x", "count": 393}} | (setup or {})
    write_json(
        path / "run.json", {"format": 1, "created_ns": ns(86_400 * day - 1), "plan": plan.saved(), "setup": about}
    )
    happened = [("measure", 0, {}), *events]
    (path / "events.jsonl").write_bytes(b"".join(line({"event": e, "ns": ns(t), **more}) for e, t, more in happened))
    (path / "shards/0/records.jsonl").write_bytes(b"".join(map(line, records)))
    usual = {"tick_ns": 2 * 10**7, "cpu_s": 1, "peak_bytes": 1, "lag_us": [], "stalls": []}
    found = {"stalls": [[ns(t), round(s * 1e9)] for t, s in stalls], "lag_us": [[round(s * 1e6), 1] for _, s in stalls]}
    found["lag_us"].append([0, round(plan.duration * 50)])
    (path / "shards/0/audit.jsonl").write_bytes(
        line(usual | {"ns": ns(0)}) + line(usual | found | {"ns": ns(plan.duration)})
    )
    return path


def sessions(seed, slower=1.0, count=30, turns=12):
    """The same turns whatever the seed, which decides only the noise of each."""
    work, noise = np.random.default_rng(0), np.random.default_rng(seed)
    for session in range(count):
        size = work.lognormal(0, 0.5)
        for turn in range(turns):
            ttft, itl = size * work.lognormal(0, 0.5) * noise.lognormal(0, 0.03), 0.02 * noise.lognormal(0, 0.03)
            yield record(
                (turn * 10 + session / 3) * slower,
                float(ttft * slower),
                float(itl * slower),
                session=session,
                turn=turn,
            )


def write_nights(path, slownesses, **options):
    """One run a day, in folders whose names are not in the order of their dates."""
    for day, slower in enumerate(slownesses):
        write_run(path / f"build-{97 + day}", list(sessions(day, slower)), day=day, conc=30, **options)
