"""From recorded calls to a trace: its streams, who spawns and joins them, and what each turn waits for."""

from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from loadgen.base.model import Ref, Stream, Trace, Turn, WideWait
from loadgen.workload.sessions.chains import RecordedCall, split
from loadgen.workload.sessions.messages import ForkPoint, PromptChange, changes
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
    side: bool = False  # these are side calls of the root, such as a guard's checks, and keep their order with it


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
    exact: bool = False,
) -> Trace:
    """Unless `mixed`, each list of calls is known to be one conversation.

    `exact` adds to AgentX's rules, for the traces that loadgen makes itself: system messages are shared between traces,
    a stream that begins with another's blocks begins with its messages, and each stream starts after its own wait.
    """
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
            level = -1 if agent.side else agent.position
            drafts.append(_Draft(label, chain, system, level, rank, agent.t, spawned_by, joins))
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
    steps = _prompt_changes(drafts, _forks(drafts) if exact else {}, block_size)
    pairs = zip(drafts, _turns(drafts, steps, waits), strict=True)
    streams = tuple(_stream(draft, turns, root, None if exact else group_t[draft.group]) for draft, turns in pairs)
    return Trace(name, block_size, streams, shared_ids, exact)


def _unsplit(calls: list[RecordedCall]) -> tuple[list[RecordedCall], list[list[RecordedCall]], Ids]:
    return calls, [], calls[0].ids


def _inherited(system_tokens: int, block_size: int, lead: Ids, chain: list[RecordedCall]) -> int:
    return system_tokens if shared_blocks(lead, chain[0].ids) * block_size >= system_tokens else 0


def _forks(drafts: list[_Draft]) -> dict[int, Ref]:
    """For each stream that begins with blocks of another, in the order of their starts: the first call to hold them."""
    if len(drafts) == 1:
        return {}
    holders: dict[int, Ref] = {}
    forks, done = {}, [0] * len(drafts)
    for _, index in sorted((call.t, index) for index, draft in enumerate(drafts) for call in draft.calls):
        calls, k = drafts[index].calls, done[index]
        ids = calls[k].ids[shared_blocks(calls[k - 1].ids, calls[k].ids) if k else 0 :].tolist()
        known = list(takewhile(holders.__contains__, ids))
        if known and not k:
            forks[index] = holders[known[-1]]
        holders.update(dict.fromkeys(ids[len(known) :], (index, k)))
        done[index] += 1
    return forks


def _prompt_changes(drafts: list[_Draft], forks: dict[int, Ref], block_size: int) -> dict[int, list[PromptChange]]:
    steps: dict[int, list[PromptChange]] = {}
    for index in [*(index for index in range(len(drafts)) if index not in forks), *forks]:
        draft, fork = drafts[index], None
        if index in forks:
            parent, k = forks[index]
            fork = ForkPoint(drafts[parent].calls[k], [])
            for step in steps[parent][: k + 1]:
                fork.messages[step.keep :] = step.added
        steps[index] = changes(draft.id, draft.calls, block_size, draft.system_tokens, fork)
    return steps


def _turns(
    drafts: list[_Draft], steps: dict[int, list[PromptChange]], waits: dict[Ref, tuple[Ref, ...] | WideWait]
) -> list[list[Turn]]:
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
            logged=call.logged,
        )
        turns[index].append(turn)
    return turns


def _stream(draft: _Draft, turns: list[Turn], root: list[RecordedCall], group_t: float | None) -> Stream:
    """AgentX starts a group of siblings as soon as their spawning turn has ended. With no group, the wait is kept."""
    if draft.spawned_by is None:
        return Stream(draft.id, tuple(turns))
    parent = root[draft.spawned_by]
    free_t = parent.end if group_t is None else group_t
    group_t = turns[0].t if group_t is None else group_t
    overlaps = group_t < parent.end
    offset_s = max(0.0, turns[0].t - (parent.t if overlaps else free_t))
    return Stream(draft.id, tuple(turns), draft.spawned_by, draft.joins, group_t, offset_s, overlaps)
