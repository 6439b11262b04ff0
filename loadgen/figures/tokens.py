"""How many tokens the successful requests had, and at what rate."""

import numpy as np

from loadgen.figures import stats
from loadgen.figures.schema import Throughput, TokenLengths, TokenRates
from loadgen.rundir.table import Table

TOKEN_GAP = 0.05
"""Reported and planned prompt tokens are far apart if they differ by more than this share."""


def lengths(ok: Table) -> TokenLengths:
    counted = ~np.isnan(ok["input_tokens"] + ok["planned_input_tokens"])
    reported = stats.ratio(ok["input_tokens"][counted].sum(), ok["planned_input_tokens"][counted].sum())
    return {
        "input": stats.describe(ok["input_tokens"]),
        "output": stats.describe(ok["output_tokens"]),
        "input_total": int(np.nansum(ok["input_tokens"])),
        "output_total": int(np.nansum(ok["output_tokens"])),
        "input_gap": None if reported is None else reported - 1,
        "short_share": stats.ratio((ok["output_tokens"] < ok["planned_output_tokens"]).sum(), len(ok)),
    }


def throughput(ok: Table, gpus: int | None) -> Throughput:
    span_s = float(ok["end"].max() - ok["sent"].min()) if len(ok) else 0.0
    input_tokens, output_tokens = float(np.nansum(ok["input_tokens"])), float(np.nansum(ok["output_tokens"]))
    total_tokens = input_tokens + output_tokens

    def rates(shared_by: int) -> TokenRates:
        if not (total_tokens and span_s):  # a server that reports no usage has unknown rates
            return {"input_tokens_per_s": None, "output_tokens_per_s": None, "total_tokens_per_s": None}
        return {
            "input_tokens_per_s": input_tokens / span_s / shared_by,
            "output_tokens_per_s": output_tokens / span_s / shared_by,
            "total_tokens_per_s": total_tokens / span_s / shared_by,
        }

    return {
        **rates(1),
        "requests_per_s": stats.ratio(len(ok), span_s),
        "duration_s": span_s or None,
        "gpus": gpus,
        "per_gpu": rates(gpus) if gpus else None,
    }
