"""From recorded calls to a trace: its streams, who spawns and joins them, and what each turn waits for."""

from dataclasses import dataclass
from typing import NamedTuple

from loadgen.base.model import Ref, Stream, Trace, Turn, WideWait
from loadgen.workload.sessions.chains import RecordedCall, split
from loadgen.workload.sessions.messages import changes
from loadgen.workload.sessions.prefixes import Ids, shared_blocks
from loadgen.workload.sessions.reuse import SeenBlocks, SeenMessages
from loadgen.workload.sessions.waits import anchors, find_waits


class Subagent(NamedTuple):
    """A subagent's entry in a trace file, with its requests."""

    position: int
    name: str
    t: float
    end: float
    system_tokens: int
    calls: list[RecordedCall]


@dataclass
class _Draft:
    """A stream before its turns are made."""

    id: str
    calls: list[RecordedCall]
    system_tokens: int
    level: int = -1  # the subagent's position, or -1 at the top
    rank: int = 0  # among the chains of a subagent
    marker_t: float = 0.0
    spawned_by: int | None = None
    joins: int | None = None

    @property
    def group(self) -> tuple[bool, int | None, int | None]:
        return self.level < 0, self.spawned_by, self.joins


def assemble(
    name: str,
    block_size: int,
    system_tokens: int,
    calls: list[RecordedCall],
    subagents: list[Subagent],
    shared_ids: bool,
    mixed: bool = True,
) -> Trace:
    """Unless `mixed`, each list of calls is known to be one conversation."""
    untangle = split if mixed else _unsplit
    main, sides, lead = untangle(calls)
    root = main if sides else calls  # with nothing to untangle, AgentX keeps the file's order
    drafts = [_Draft(name, root, system_tokens)]
    agent_anchors = anchors(root, [(agent.position, agent.end) for agent in subagents])
    for agent, (spawned_by, joins) in zip(subagents, agent_anchors, strict=True):
        if spawned_by is None or not agent.calls:
            continue
        inner, inner_sides, inner_lead = untangle(agent.calls)
        for rank, chain in enumerate([inner, *inner_sides]):
            label, system = f"{name}::sa:{agent.name}", agent.system_tokens
            if rank:
                label += f":fa:{rank - 1:03d}"
                system = _inherited(agent.system_tokens, block_size, inner_lead, chain)
            drafts.append(_Draft(label, chain, system, agent.position, rank, agent.t, spawned_by, joins))
    side_anchors = anchors(root, [(chain[0].at[0], max(call.end for call in chain)) for chain in sides])
    for number, (chain, (spawned_by, joins)) in enumerate(zip(sides, side_anchors, strict=True)):
        system = _inherited(system_tokens, block_size, lead, chain)
        drafts.append(_Draft(f"{name}::fa:{number:03d}", chain, system, -1, 0, chain[0].t, spawned_by or 0, joins))
    levels: dict[int, dict[int, list[RecordedCall]]] = {}
    group_t: dict[tuple[bool, int | None, int | None], float] = {}
    for index, draft in enumerate(drafts):
        levels.setdefault(draft.level, {})[index] = draft.calls
        group_t[draft.group] = min(group_t.get(draft.group, draft.marker_t), draft.marker_t)
    waits = {ref: after for level in levels.values() for ref, after in find_waits(level).items()}
    pairs = zip(drafts, _turns(drafts, waits, block_size), strict=True)
    return Trace(name, block_size, tuple(_stream(d, turns, root, group_t[d.group]) for d, turns in pairs), shared_ids)


def _unsplit(calls: list[RecordedCall]) -> tuple[list[RecordedCall], list[list[RecordedCall]], Ids]:
    return calls, [], calls[0].ids


def _inherited(system_tokens: int, block_size: int, lead: Ids, chain: list[RecordedCall]) -> int:
    return system_tokens if shared_blocks(lead, chain[0].ids) * block_size >= system_tokens else 0


def _turns(drafts: list[_Draft], waits: dict[Ref, tuple[Ref, ...] | WideWait], block_size: int) -> list[list[Turn]]:
    steps = [changes(draft.id, draft.calls, block_size, draft.system_tokens) for draft in drafts]
    order = sorted(
        (call.t, call.at[0], draft.rank, k, index)
        for index, draft in enumerate(drafts)
        for k, call in enumerate(draft.calls)
    )
    blocks, messages = SeenBlocks(), SeenMessages()
    hits: dict[Ref, int] = {}
    turns: list[list[Turn]] = [[] for _ in drafts]
    for *_, k, index in order:
        known = steps[index][k].shared_ids if (index, k - 1) in hits else 0
        hits[index, k] = blocks.add(drafts[index].calls[k].ids, known)
    for *_, index in order:
        draft, k = drafts[index], len(turns[index])  # in the stream's own order, whatever its times say
        call, last, step = draft.calls[k], draft.calls[k - 1], steps[index][k]
        framed, source = messages.add((index, k), step.keep, step.added)
        turn = Turn(
            at=call.at,
            t=call.t,
            delay_s=max(0.0, call.t * 1e3 - last.t * 1e3 - last.api_time * 1e3) / 1e3 if k else None,
            max_tokens=max(1, call.output_tokens),
            keep=step.keep,
            added=step.added,
            hit_blocks=hits[index, k],
            total_blocks=len(call.ids),
            after=waits.get((index, k), ()),
            kept_blocks=step.kept_blocks,
            framed_blocks=max(framed, step.kept_blocks),
            source=source,
        )
        turns[index].append(turn)
    return turns


def _stream(draft: _Draft, turns: list[Turn], root: list[RecordedCall], group_t: float) -> Stream:
    if draft.spawned_by is None:
        return Stream(draft.id, tuple(turns))
    parent = root[draft.spawned_by]
    overlaps = group_t < parent.end
    offset_s = max(0.0, turns[0].t - (parent.t if overlaps else group_t))
    return Stream(draft.id, tuple(turns), draft.spawned_by, draft.joins, group_t, offset_s, overlaps)
