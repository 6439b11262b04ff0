"""How many tokens the successful requests had, and at what rate."""

import numpy as np

from loadgen.results.figures import stats
from loadgen.results.figures.schema import Throughput, TokenLengths, TokenRates
from loadgen.results.folder.table import Mask, Table
from loadgen.results.folder.usage import SPARE_TOKENS


def too_long(ok: Table) -> Mask:
    return ok["output_tokens"] - ok["hidden_tokens"] > ok["planned_output_tokens"] + SPARE_TOKENS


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
        "long_share": stats.ratio(too_long(ok).sum(), len(ok)),
    }


def throughput(ok: Table, gpus: int | None, frozen_until_s: float, lost_share: float, counted: bool) -> Throughput:
    """`frozen_until_s` is the last moment of the window with a frozen request. Unless `counted`, tokens are void."""
    span_s = whole_s = 0.0
    if len(ok):
        span_s = float(ok["end"].max() - ok["sent"].min())
        whole_s = max(span_s, frozen_until_s - float(ok["sent"].min()))
    input_tokens, output_tokens = float(np.nansum(ok["input_tokens"])), float(np.nansum(ok["output_tokens"]))

    def rates(seconds: float) -> TokenRates:
        if not (counted and seconds):
            return {"input_tokens_per_s": None, "output_tokens_per_s": None, "total_tokens_per_s": None}
        return {
            "input_tokens_per_s": input_tokens / seconds,
            "output_tokens_per_s": output_tokens / seconds,
            "total_tokens_per_s": (input_tokens + output_tokens) / seconds,
        }

    return {
        **rates(span_s),
        "requests_per_s": stats.ratio(len(ok), span_s),
        "duration_s": span_s or None,
        "gpus": gpus,
        "per_gpu": rates(span_s * gpus) if gpus else None,
        "at_least": rates(whole_s),
        "without_lost_time": rates(span_s * (1 - lost_share)),
    }
