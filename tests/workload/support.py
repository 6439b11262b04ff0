"""Writing small trace files, and looking at how they are read."""

import json

from loadgen.workload.describe import describe
from loadgen.workload.logged_counts import HitTally


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(lines(records))
    return path


def plans(corpus):
    return [describe(corpus.load(index)) for index in range(len(corpus))]


def streams(corpus, *keys):
    """For each stream of each session, these values of each turn."""
    found = [stream for plan in plans(corpus) for stream in plan["streams"]]
    return [[tuple(turn[key] for key in keys) for turn in stream["turns"]] for stream in found]


def turns(corpus, *keys):
    """For each session, these values of each turn."""
    return [[tuple(turn[key] for key in keys) for turn in plan["streams"][0]["turns"]] for plan in plans(corpus)]


def row(tokens, ids=None, **more):
    return {"input_length": tokens, "output_length": 10, "hash_ids": ids} | more


def said(role, content, **more):
    return {"role": role, "content": content} | more


def tallied(corpus):
    tally = HitTally()
    for index in range(len(corpus)):
        tally.add(corpus.load(index))
    return tally
