"""The part that a worker plays under disaggregation. A worker with no role both prefills and decodes."""

from typing import Literal, get_args

WorkerRole = Literal["prefill", "decode", "frontend"]
ENGINE_ROLES: tuple[WorkerRole, ...] = ("prefill", "decode")
"""The roles that an engine or a router can state. A frontend is named by the user, or known by its metrics."""


def as_role(word: object, among: tuple[WorkerRole, ...] = get_args(WorkerRole)) -> WorkerRole | None:
    """None for any other word."""
    return next((role for role in among if role == word), None)


def generates(role: str | None) -> bool:
    """Whether a worker decodes replies, and so is one whose speculation counts."""
    return role not in ("prefill", "frontend")
