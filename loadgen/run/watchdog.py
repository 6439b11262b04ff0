"""Telling a shard that is stopped or wedged from one that is only busy."""

import math

SILENCE_S = 25.0  # a shard reports four times a second
HURRIED_SILENCE_S, HURRIED_END_S = 3.0, 15.0
OVERTIME_S = 60.0
LONGEST_TICK_S = 1.0


class Watchdog:
    """Counts only the time for which the coordinator was listening, so that its own pause blames no shard."""

    def __init__(self, shards: int, now_s: float) -> None:
        self._ticked_s = now_s
        self._listened_s = 0.0
        self._heard_s = [0.0] * shards
        self._silence_s, self._end_s = SILENCE_S, math.inf

    def hear(self, shard: int) -> None:
        self._heard_s[shard] = self._listened_s

    def expect_end(self, within_s: float) -> None:
        """A shard that goes on reporting long after this is wedged too."""
        self._end_s = min(self._end_s, self._listened_s + within_s + OVERTIME_S)

    def hurry(self) -> None:
        """The job has been told to end, and may be killed soon."""
        self._silence_s = HURRIED_SILENCE_S
        self._end_s = min(self._end_s, self._listened_s + HURRIED_END_S)

    def tick(self, now_s: float) -> list[int]:
        """The shards that should have finished, or spoken, by now."""
        self._listened_s += min(now_s - self._ticked_s, LONGEST_TICK_S)
        self._ticked_s = now_s
        overtime = self._listened_s > self._end_s
        return [
            k for k, heard_s in enumerate(self._heard_s) if overtime or self._listened_s - heard_s > self._silence_s
        ]
