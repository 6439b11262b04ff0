"""The formulas of a request's latencies, for the summary, the live view and the export alike.

docs/metrics.md gives them in words.
"""

import numpy as np

from loadgen.base.clock import NS_PER_S
from loadgen.results.figures.schema import Latency
from loadgen.results.folder.table import Floats, Table
from loadgen.results.schema import RunFigures

METRICS = ("ttft", "itl", "e2el")
Latencies = dict[str, Floats]
"""By metric, a value for each row of a table."""


def latencies(table: Table) -> Latencies:
    """In seconds; NaN where a reply cannot show one."""
    start, first, last = table["start"], table["first_token"], table["last_token"]
    # Divide by tokens, not chunks: speculative decoding puts several tokens in one chunk. Reasoning that was never
    # streamed came before the first token that we saw.
    later_tokens = _positive(table["output_tokens"] - table["hidden_tokens"] - 1)
    return {
        "ttft": first - start,
        "e2el": last - start,
        "itl": _positive(last - first) / later_tokens,
        "full_response_itl": _positive(table["end"] - first) / later_tokens,
        "e2el_per_token": (last - start) / _positive(table["output_tokens"]),
    }


def harness_latencies(table: Table) -> Latencies:
    """As the AgentX harness has them: it times only chunks with text, and divides by every token that is counted."""
    start = table["start"]
    no_text = (table["silent_chunks"] > 0) & (table["silent_chunks"] == table["chunks"])
    first = np.where(no_text, np.nan, table["first_token"] + table["silent_head_ns"] / NS_PER_S)
    last = np.where(no_text, np.nan, table["last_token"] - table["silent_tail_ns"] / NS_PER_S)
    later_tokens = _positive(table["output_tokens"] - 1)
    return {
        "ttft": first - start,
        "e2el": last - start,
        "itl": (last - first) / later_tokens,
        "full_response_itl": (table["end"] - first) / later_tokens,
        "e2el_per_token": (last - start) / _positive(table["output_tokens"]),
    }


def distribution_of(figures: RunFigures, metric: str) -> Latency:
    """Where a summary holds one of `METRICS`."""
    return {"ttft": figures["ttft_s"], "itl": figures["itl_s"], "e2el": figures["e2el_s"]}[metric]


def _positive(values: Floats) -> Floats:
    """NaN for the others: a reply that came in one read, or has one token, shows no time between tokens."""
    return np.where(values > 0, values, np.nan)
