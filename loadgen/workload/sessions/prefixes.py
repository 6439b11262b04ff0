"""Prefix trees of block ids, which find a prompt's relatives without comparing it with every other prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]


def shared_blocks(one: Ids, other: Ids) -> int:
    length = min(len(one), len(other))
    if not length:
        return 0
    differs = one[:length] != other[:length]
    first = int(differs.argmax())
    return first if differs[first] else length


@dataclass(slots=True, eq=False)
class Prefix:
    """Leading blocks at which a prompt ends, or at which two prompts part."""

    blocks: int
    parent: "Prefix | None"

    def and_shorter(self) -> Iterator["Prefix"]:
        """This prefix and those that it starts with, longest first, without the empty one."""
        prefix = self
        while prefix.parent is not None:
            yield prefix
            prefix = prefix.parent


def prefix_tree(prompts: Sequence[Ids]) -> list[Prefix]:
    """For each prompt, the prefix that is all of it. In sorted order, a prompt shares most with its neighbour."""
    packed = [ids.tobytes() for ids in prompts]
    path = [Prefix(0, None)]
    whole = path * len(prompts)
    previous = None
    for index in sorted(range(len(prompts)), key=packed.__getitem__):
        shared = 0
        if previous is not None:
            extends = packed[index].startswith(packed[previous])
            shared = len(prompts[previous]) if extends else shared_blocks(prompts[previous], prompts[index])
        longer = path[-1]
        while path[-1].blocks > shared:
            longer = path.pop()
        if path[-1].blocks < shared:
            longer.parent = Prefix(shared, path[-1])
            path.append(longer.parent)
        if shared < len(prompts[index]):
            path.append(Prefix(len(prompts[index]), path[-1]))
        whole[index], previous = path[-1], index
    return whole
