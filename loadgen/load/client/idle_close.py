"""Telling a connection that was closed while idle from a server that took a request and then dropped it."""

import math

from loadgen.base.clock import NS_PER_S
from loadgen.base.model import Reply

AT_ONCE_S = 0.2  # for the two hosts to notice
ROUND_TRIPS = 1.5
UPLOAD_BYTES_PER_S = 12.5e6  # a proxy may take the whole body before it finds its own connection closed
LONGEST_ANSWER_S = 0.4  # a slower first byte is the server's work, and says nothing of the network


class IdleClose:
    """A close that crossed our request on the wire shows within a round trip of the send."""

    def __init__(self) -> None:
        self._connect_s = self._answer_s = math.inf  # the quickest so far

    def note_connect(self, took_ns: int) -> None:
        self._connect_s = min(self._connect_s, took_ns / NS_PER_S)

    def note_answer(self, took_ns: int) -> None:
        """The time to a reply's first byte. Through a tunnel it is the only sign of the round trip."""
        self._answer_s = min(self._answer_s, took_ns / NS_PER_S)

    def explains(self, reply: Reply, body_bytes: int) -> bool:
        """Whether a reused connection that died unanswered did so soon enough."""
        assert reply.sent_ns is not None and reply.end_ns is not None
        round_trip_s = self._connect_s
        if self._answer_s <= LONGEST_ANSWER_S:
            round_trip_s = max(round_trip_s, self._answer_s)
        limit_s = AT_ONCE_S + ROUND_TRIPS * round_trip_s + body_bytes / UPLOAD_BYTES_PER_S
        return (reply.end_ns - reply.sent_ns) / NS_PER_S <= limit_s
