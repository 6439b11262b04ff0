"""The word rule: how tokens are counted where there is no tokenizer."""

import re

import numpy as np
from numpy.typing import NDArray

WORD_RULE = re.compile(r"[A-Za-z]+|[0-9]|\n|[^A-Za-z0-9\n ]+")
"""The built-in tokenizer: a token is a run of letters, a digit, a newline or a run of other signs."""

_SPACE, _LETTER, _SINGLE, _SIGN = range(4)


def _class_of(byte: int) -> int:
    if bytes([byte]).isalpha():
        return _LETTER
    if byte in b"0123456789\n":
        return _SINGLE
    return _SPACE if byte == ord(" ") else _SIGN


_CLASSES = bytes(map(_class_of, range(256)))


def token_starts(data: bytes) -> NDArray[np.intp]:
    """The offset of each token of `WORD_RULE`, found with arrays for speed."""
    kind = np.frombuffer(b"\0" + data.translate(_CLASSES), np.uint8)
    this = kind[1:]
    return np.flatnonzero((this != _SPACE) & ((this != kind[:-1]) | (this == _SINGLE)))
