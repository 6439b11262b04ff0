"""How much of each prompt an endless cache would hold: by block id, and as the messages frame it."""

from dataclasses import dataclass, field

import numpy as np

from loadgen.base.model import ID_BYTES, Message, Ref
from loadgen.workload.sessions.prefixes import Ids, shared_blocks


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
    branches: "_Branches | None" = None  # the children's blocks as a radix tree, once there is a second child


@dataclass(slots=True)
class _Branch:
    """A run of blocks that sibling messages share. It is found by their role and its first block."""

    blocks: bytes
    source: Ref | None  # the first prompt to hold it
    branches: "_Branches"


_Branches = dict[tuple[str, bytes], _Branch]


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
                depth, holder = _add_sibling(node, message, ref) if node.children else (0, None)
                if matching and depth:
                    blocks, source = node.blocks + depth, holder
                # A message cut short is still a prefix of the old one, but what follows it is new.
                matching = False
                child = node.children[message.role, message.blocks] = _Node(node.blocks + message.block_count, ref)
            elif matching:
                blocks, source = child.blocks, child.source
            path.append(child)
        return blocks, source


def _add_sibling(node: _Node, message: Message, ref: Ref) -> tuple[int, Ref | None]:
    """The most leading blocks that an earlier message in this place shares, and the first prompt with as many."""
    if node.branches is None:
        node.branches = {}
        for (role, blocks), child in node.children.items():
            _insert(node.branches, role, blocks, child.source)
    return _insert(node.branches, message.role, message.blocks, ref)


def _insert(branches: _Branches, role: str, blocks: bytes, ref: Ref | None) -> tuple[int, Ref | None]:
    done, source = 0, None
    while done < len(blocks):
        key = role, blocks[done : done + ID_BYTES]
        if (branch := branches.get(key)) is None:
            branches[key] = _Branch(blocks[done:], ref, {})
            break
        if not blocks.startswith(branch.blocks, done):
            ours, theirs = np.frombuffer(blocks, np.int64, offset=done), np.frombuffer(branch.blocks, np.int64)
            cut = shared_blocks(ours, theirs) * ID_BYTES
            rest = _Branch(branch.blocks[cut:], branch.source, branch.branches)
            branch.blocks, branch.branches = branch.blocks[:cut], {(role, rest.blocks[:ID_BYTES]): rest}
        branches, done, source = branch.branches, done + len(branch.blocks), branch.source
    return done // ID_BYTES, source
