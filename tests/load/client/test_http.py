"""Our response parser against llhttp, the parser of Node.js, which httptools wraps.

Whatever llhttp reads, ours reads alike, but for the cases in DEPARTURES. Ours also reads some input that llhttp
refuses, as LENIENT lists: llhttp guards proxies against smuggled messages, and ours only measures a server.
"""

import re
from itertools import pairwise
from typing import NamedTuple

import httptools
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.load.client.http import ProtocolError, ResponseParser, State

REFUSED = "refused"
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
ONE_BYTE = b"Content-Length: 1\r\n\r\na"
ONE_CHUNK = b"\r\n1\r\na\r\n0\r\n\r\n"


class Parsed(NamedTuple):
    status: int  # 0 until the head of the final response is whole
    body: bytes
    ended: bool  # by its own framing, and not by a close
    reusable: bool


def ours(data, cuts=()):
    parser, edges = ResponseParser(), [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    try:
        body = b"".join([parser.feed(data[a:b]) for a, b in pairwise(edges)])
    except ProtocolError:
        return REFUSED
    ended = parser.state is State.DONE
    return Parsed(parser.status, body, ended, ended and parser.keep_alive)


class Llhttp:
    """Its callbacks, up to the end of the first response that is not a 1xx."""

    def __init__(self):
        self.parser = httptools.HttpResponseParser(self)
        self.status, self.body, self.ended, self.keep_alive = 0, b"", False, False

    def on_headers_complete(self):
        if not 100 <= self.parser.get_status_code() < 200:
            self.status = self.parser.get_status_code()

    def on_body(self, data):
        self.body += data

    def on_message_complete(self):
        self.ended, self.keep_alive = bool(self.status), self.parser.should_keep_alive()


def theirs(data):
    """A byte at a time, so as to stop at the response's end. A connection with bytes after that is not reused."""
    seen, at = Llhttp(), 0
    try:
        while at < len(data) and not seen.ended:
            seen.parser.feed_data(data[at : at + 1])
            at += 1
    except (httptools.HttpParserError, httptools.HttpParserUpgrade):
        return REFUSED
    return Parsed(seen.status, seen.body, seen.ended, seen.ended and seen.keep_alive and at == len(data))


def one_of(*choices):
    return st.sampled_from(choices)


def text(alphabet, **sizes):
    return st.text(alphabet, **sizes).map(lambda each: each.encode("latin-1"))


@st.composite
def header(draw, name, values):
    spelled = draw(one_of(name, name.lower(), name.upper()))
    return spelled + b":" + draw(one_of(b" ", b"", b" \t")) + draw(values) + draw(one_of(b"", b" ")) + b"\r\n"


OTHER_HEADERS = st.one_of(
    header(b"X-Note", text('ab1 \t:;,="\xe9', max_size=8)),
    header(b"X-Content-Length", one_of(b"7")),
    header(b"Server", one_of(b"chunked", b"close", b"HTTP/1.1 500 X")),
)
CONNECTIONS = header(b"Connection", one_of(b"close", b"Close", b"te, close", b"close,te", b"closed", b"te"))
KEEP_ALIVE = header(b"Connection", one_of(b"keep-alive"))
INTERIM = one_of(b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 102\r\n\r\n", b"HTTP/1.1 103 X\r\nLink: </a>\r\n\r\n")
ZEROS = one_of(b"", b"", b"0", b"0" * 16)
EXTENSIONS = one_of(b"", b"", b";a", b";a=1;b=c", b';a="x; \\"y"')
PAYLOADS = st.binary(min_size=1, max_size=20) | one_of(b"\r\n", b"0\r\n\r\n", OK, b"data: {}\n\n" * 3)
CUTS = st.lists(st.integers(0, 1000), max_size=6)


@st.composite
def chunked(draw, pieces):
    lines = []
    for piece in pieces:
        lines += [draw(ZEROS) + draw(one_of(b"%x", b"%X")) % len(piece) + draw(EXTENSIONS), piece]
    lines.append(draw(ZEROS) + b"0" + draw(EXTENSIONS))
    return b"\r\n".join([*lines, b"".join(draw(st.lists(OTHER_HEADERS, max_size=2))), b""])


@st.composite
def responses(draw):
    """A well-formed response, with its status and its body."""
    version, status = (
        draw(one_of(b"1.1", b"1.1", b"1.0")),
        draw(one_of(200, 200, 204, 304, 429) | st.integers(200, 599)),
    )
    others = OTHER_HEADERS | CONNECTIONS | KEEP_ALIVE if version == b"1.1" else OTHER_HEADERS | CONNECTIONS
    headers, pieces = draw(st.lists(others, max_size=4)), draw(st.lists(PAYLOADS, max_size=3))
    body = sent = b"".join(pieces)
    framing = draw(one_of("chunked", "length", "close", "close after a coding"))
    if framing == "chunked":
        headers.append(draw(header(b"Transfer-Encoding", one_of(b"chunked", b"Chunked", b"gzip, chunked"))))
        sent = draw(chunked(pieces))
    elif framing == "length":
        headers.append(draw(header(b"Content-Length", one_of(draw(ZEROS) + b"%d" % len(body)))))
    elif framing == "close after a coding":
        headers.append(draw(header(b"Transfer-Encoding", one_of(b"gzip", b"chunked, gzip", b"unchunked"))))
    if status in (204, 304):
        body = sent = b""
    before = draw(one_of(b"", b"", b"\r\n")) + b"".join(draw(st.lists(INTERIM, max_size=2)))
    line = b"HTTP/%s %d%s\r\n" % (version, status, draw(one_of(b" OK", b"", b" ", b" Too Many: \xe9")))
    return before + line + b"".join(draw(st.permutations(headers))) + b"\r\n" + sent, status, body


@settings(max_examples=200)
@given(responses(), CUTS, st.integers(0, 1000))
def test_a_well_formed_response_is_read_alike_at_any_split_and_when_cut_short(response, cuts, length):
    data, status, body = response
    assert ours(data)[:2] == (status, body)
    assert ours(data, cuts) == ours(data, range(len(data))) == theirs(data)
    start = data[: length % len(data)]
    assert ours(start, cuts) == theirs(start)


class Departure(NamedTuple):
    """Input that llhttp reads, and that ours reads otherwise on purpose."""

    pattern: bytes  # finds such input among the mutated
    example: bytes
    ours: Parsed | str


CLOSING, REUSABLE = Parsed(200, b"a", True, False), Parsed(200, b"a", True, True)
DEPARTURES = {
    "only HTTP/1.0 and 1.1 are read": Departure(
        rb"HTTP/(0\.9|2\.0)|(\A|[\r\n])[ir]", b"HTTP/2.0 200 X\r\n\r\n", REFUSED
    ),
    "a status is at least 100": Departure(rb"HTTP/1\.. 0", b"HTTP/1.1 099 X\r\n\r\n", REFUSED),
    "no 1xx has a body": Departure(
        rb"HTTP/1\.. 1(?!0[023])", b"HTTP/1.1 199 X\r\nContent-Length: 99\r\n\r\n" + OK + ONE_BYTE, REUSABLE
    ),
    "an HTTP/1.0 connection is never reused": Departure(
        rb"(?s)HTTP/1\.0.*keep-alive", b"HTTP/1.0 200 X\r\nConnection: keep-alive\r\n" + ONE_BYTE, CLOSING
    ),
    "Proxy-Connection is ignored": Departure(
        rb"proxy-connection", OK + b"Proxy-Connection: close\r\n" + ONE_BYTE, REUSABLE
    ),
    "trailers are ignored": Departure(
        rb"\n0\r\nconnection", CHUNKED + b"1\r\na\r\n0\r\nConnection: close\r\n\r\n", REUSABLE
    ),
    "a tab or a comma may follow chunked": Departure(
        rb"chunked *[\t,][\t, ]*\r", OK + b"Transfer-Encoding: chunked\t\r\n" + ONE_CHUNK, REUSABLE
    ),
    "a body or a chunk of hundreds of terabytes is garbage": Departure(
        rb"[1-9a-f][0-9a-f]{12}", CHUNKED + b"1000000000000\r\n", REFUSED
    ),
}
LENIENT = {
    "lines that end in LF alone": b"HTTP/1.1 200\nTransfer-Encoding: chunked\n\n1\na\n0\n\n",
    "a line that is no header": OK + b"no colon\r\n" + ONE_BYTE,
    "any byte in a header": OK + b"X (y): \x00\r\n" + ONE_BYTE,
    "space before a header's colon": OK + b"Content-Length : 1\r\n\r\na",
    "a folded header, whose second line is not a header": OK + b"X: a\r\n Content-Length: 3\r\n" + ONE_BYTE,
    "the same Content-Length twice": OK + b"Content-Length: 1\r\n" + ONE_BYTE,
    "Content-Length beside chunked, which wins": OK
    + b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n"
    + ONE_CHUNK,
    "space after a chunk's size": CHUNKED + b"1 \r\na\r\n0\r\n\r\n",
    "any chunk extension": CHUNKED + b'1;"\x00\r\na\r\n0\r\n\r\n',
    "any trailer": CHUNKED + b"1\r\na\r\n0\r\nno colon\r\n\r\n",
    "a response after a 1xx that says close": b"HTTP/1.1 100 X\r\nConnection: close\r\n\r\n" + OK + ONE_BYTE,
}
BROKEN = {
    "another protocol": b"SSH-2.0-x\r\n",
    "a short status": b"HTTP/1.1 20 X\r\n\r\n",
    "a long status": b"HTTP/1.1 2000 X\r\n\r\n",
    "two lengths": OK + b"Content-Length: 2\r\n" + ONE_BYTE,
    "an empty length": OK + b"Content-Length:\r\n\r\n",
    "a negative length": OK + b"Content-Length: -1\r\n\r\n",
    "a size that is no number": CHUNKED + b"0x1\r\na\r\n",
    "an empty size": CHUNKED + b"\r\n",
    "a chunk longer than its size": CHUNKED + b"1\r\nab\r\n",
}


@pytest.mark.parametrize("name", DEPARTURES)
def test_where_ours_departs_on_purpose(name):
    pattern, example, expected = DEPARTURES[name]
    assert ours(example) == expected and theirs(example) != expected and re.search(pattern, example, re.IGNORECASE)


@pytest.mark.parametrize("name", LENIENT)
def test_where_ours_is_more_lenient(name):
    assert (ours(LENIENT[name]), theirs(LENIENT[name])) == (REUSABLE, REFUSED)


@pytest.mark.parametrize("name", BROKEN)
def test_both_refuse_a_response_whose_end_cannot_be_known(name):
    assert ours(BROKEN[name]) == theirs(BROKEN[name]) == REFUSED


NOISE = st.binary(max_size=2) | one_of(b"", b"\r", b"\n", b"\r\n", b" ", b"\t", b":", b",", b";", b"0", b"1", b"f")
EDITS = st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 3), NOISE), min_size=1, max_size=3)


@settings(max_examples=400)
@given(responses(), EDITS, CUTS)
def test_a_mutated_response_is_read_alike_if_llhttp_reads_it(response, edits, cuts):
    data = response[0]
    for place, removed, added in edits:
        at = place % len(data)
        data = data[:at] + added + data[at + removed :]
    found, expected = ours(data), theirs(data)
    assert ours(data, cuts) == found
    if expected != REFUSED and not any(re.search(each.pattern, data, re.IGNORECASE) for each in DEPARTURES.values()):
        assert found == expected
