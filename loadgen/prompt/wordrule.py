"""The word rule: how tokens are counted where there is no tokenizer."""

import re

import numpy as np
from numpy.typing import NDArray

from loadgen.sim.tokens import _LETTER, _SIGN, _SINGLE, _SPACE

WORD_RULE = re.compile(r"[A-Za-z]+|[0-9]|\n|[^A-Za-z0-9\n ]+")
"""The built-in tokenizer: a token is a run of letters, a digit, a newline or a run of other signs."""

_CLASSES = bytes(
    _LETTER if bytes([b]).isalpha() else _SINGLE if b in b"0123456789\n" else _SPACE if b == 32 else _SIGN
    for b in range(256)
)


def token_starts(data: bytes) -> NDArray[np.intp]:
    """The built-in word rule, on arrays."""
    kind = np.frombuffer(b"\0" + data.translate(_CLASSES), np.uint8)
    this = kind[1:]
    return np.flatnonzero((this != _SPACE) & ((this != kind[:-1]) | (this == _SINGLE)))
