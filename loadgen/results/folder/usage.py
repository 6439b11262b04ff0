"""Holding a server's token counts against what we know: the prompt that we built, and the chunks that we saw.

Gateways translate `usage` between APIs, and often wrongly. The records keep what was reported. The table gets the true
count where there is one, and an unknown where there is none.
"""

import numpy as np

from loadgen.results.folder.table import Floats, Mask, Table

TOKEN_GAP = 0.05
"""Two counts of the same tokens are far apart if they differ by more than this share."""
SPARE_TOKENS = 2
"""Some servers count an end-of-text token or two, and some open a stream with a chunk of their own."""


def check_usage(table: Table) -> list[str]:
    """Corrects the counts of the successes in place, and says what was wrong with them."""
    ok = table.has("outcome", "ok")
    table["input_tokens"][ok & (table["input_tokens"] == 0) & ~(table["cached_tokens"] > 0)] = np.nan
    findings = {
        **_check_prompts(table, ok),
        **_check_replies(table, ok),
        "gave no cached tokens, while others gave 0 for a miss, so usage does not show the cache hit": _check_cache(
            table, ok
        ),
    }
    measured = ok & table.has("phase", "profile")
    counts = {words: int((mask & measured).sum()) for words, mask in findings.items()}
    return [f"the usage of {count:,} of {measured.sum():,} replies {words}" for words, count in counts.items() if count]


def _check_prompts(table: Table, ok: Mask) -> dict[str, Mask]:
    """Cached tokens are a part of the prompt in some APIs, and beside it in others."""
    stated, cached = table["input_tokens"], table["cached_tokens"]
    scales = (stated / table["planned_input_tokens"])[ok & (cached == 0) & (stated > 0)]
    scales = scales[np.isfinite(scales)]
    # Prompts with no hit show how the server's tokenizer differs from ours.
    expected = table["planned_input_tokens"] * (np.median(scales) if len(scales) else 1)

    def fits(tokens: Floats) -> Mask:
        return abs(tokens - expected) <= TOKEN_GAP * expected

    too_small = ok & (cached > stated)
    left_out = ok & (too_small | ~fits(stated)) & fits(stated + cached)
    twice = ok & ~fits(stated) & fits(stated - cached) & (2 * cached <= stated)
    stated[left_out] += cached[left_out]
    stated[twice] -= cached[twice]
    impossible = too_small & ~left_out
    cached[impossible] = np.nan
    stated[impossible & ~fits(stated)] = np.nan
    return {
        "left the cached tokens out of the prompt's length, so they were added": left_out,
        "counted the cached tokens twice, so they were taken off the prompt's length": twice,
        "had more cached tokens than prompt tokens, so those counts are unknown": impossible,
    }


def _check_replies(table: Table, ok: Mask) -> dict[str, Mask]:
    """Each chunk holds a token or more, though a parser may cut a few tokens in two."""
    stated, chunks, asked = table["output_tokens"], table["chunks"], table["planned_output_tokens"]
    too_few = ok & ((stated == 0) | (stated < (1 - TOKEN_GAP) * chunks - SPARE_TOKENS))
    whole = too_few & (abs(chunks - asked) <= SPARE_TOKENS) & table.has("finish_reason", "length")
    stated[too_few] = np.where(whole, asked, np.nan)[too_few]
    return {
        "had fewer tokens than chunks, so the length that was asked for and streamed is taken": whole,
        "had fewer tokens than chunks, so their lengths are unknown": too_few & ~whole,
    }


def _check_cache(table: Table, ok: Mask) -> Mask:
    """Some engines leave a zero out. Where others write one, a count that is absent is no miss but an unknown."""
    cached = table["cached_tokens"]
    absent: Mask = ok & np.isnan(cached) & ~np.isnan(table["input_tokens"]) & (cached[ok] == 0).any()
    measured = ok & table.has("phase", "profile")
    if (absent & measured).sum() <= TOKEN_GAP * measured.sum():
        return np.zeros(len(table), bool)
    cached[:] = np.nan
    return absent
