"""How much of each prompt an endless cache would hold: by block id, and as the messages frame it."""

from dataclasses import dataclass, field

import numpy as np

from loadgen.model import Message, Ref
from loadgen.workload.chains import Ids, shared_blocks


class SeenBlocks:
    """The block ids of all earlier prompts."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def add(self, ids: Ids, known: int = 0) -> int:
        """Count the leading ids seen before, of which the first `known` are certain, and remember them all."""
        rest = ids[known:].tolist()
        hits = next((i for i, block in enumerate(rest) if block not in self._seen), len(rest))
        self._seen.update(rest[hits:])
        return known + hits


@dataclass(slots=True)
class _Node:
    blocks: int
    source: Ref | None
    children: dict[tuple[str, bytes], "_Node"] = field(default_factory=dict)


class SeenMessages:
    """A prefix tree of messages. Equal blocks under a moved message boundary are other tokens to a server."""

    def __init__(self) -> None:
        self._root = _Node(0, None)
        self._paths: dict[int, list[_Node]] = {}

    def add(self, ref: Ref, keep: int, added: tuple[Message, ...]) -> tuple[int, Ref | None]:
        """The leading blocks that an earlier prompt frames alike, and the first such prompt."""
        path = self._paths.setdefault(ref[0], [self._root])
        del path[keep + 1 :]
        blocks, source = path[-1].blocks, path[-1].source
        matching = True
        for message in added:
            node = path[-1]
            child = node.children.get((message.role, message.blocks))
            if child is None:
                depth, sibling = self._nearest(node, message) if matching else (0, None)
                if sibling is not None:
                    blocks, source = node.blocks + depth, sibling.source
                # A message cut short is still a prefix of the old one, but what follows it is new.
                matching = False
                child = node.children[message.role, message.blocks] = _Node(node.blocks + message.block_count, ref)
            elif matching:
                blocks, source = child.blocks, child.source
            path.append(child)
        return blocks, source

    @staticmethod
    def _nearest(node: _Node, message: Message) -> tuple[int, _Node | None]:
        ids = np.frombuffer(message.blocks, np.int64)
        depth, nearest = 0, None
        for (role, blocks), sibling in node.children.items():
            if role == message.role and blocks.startswith(message.blocks[: (depth + 1) * ids.itemsize]):
                shared = shared_blocks(ids, np.frombuffer(blocks, np.int64))
                if shared > depth:
                    depth, nearest = shared, sibling
        return depth, nearest
