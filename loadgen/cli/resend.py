"""loadgen resend"""

import asyncio
import sys
from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.base.files import plain
from loadgen.cli.options import Parser, given
from loadgen.jobs.resend import BODY_OPTIONS, FILE_OPTIONS, SERVER_OPTIONS, StoredSession, send
from loadgen.plan.declare import read_fields
from loadgen.plan.options import Plan, make_plan


def main(argv: list[str]) -> int:
    parser = Parser(
        "resend",
        "Print the body of one request of a run, byte for byte as it was sent. With --url, send it there instead,\n"
        "after the earlier turns that it needs. The exit status is then 1 if a request failed.",
        "loadgen resend runs/crash 5e1f03a2c-0-4711 > body.json",
        "loadgen resend runs/crash 5e1f03a2c-0-4711 --url http://localhost:8000",
        operands="RUN REQUEST_ID",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("request_id", metavar="REQUEST_ID", help="as in the report, and in requests.jsonl")
    parser.add_argument(
        "--earlier",
        choices=("needed", "all", "none"),
        help="which of its session's turns to send first (default: needed, which are those that fill the cache for it)",
    )
    parser.add_fields(
        Plan,
        only=(*SERVER_OPTIONS, *FILE_OPTIONS, *BODY_OPTIONS),
        url="the server to send it to; the run's own is never used unasked",
        request_timeout="fail a request that takes longer",
        **dict.fromkeys(FILE_OPTIONS, "where the run's is now, if it has moved"),
        **dict.fromkeys(BODY_OPTIONS, "the fields that the run did not save, since they looked like keys"),
    )
    arguments, console = parser.parse_args(argv), Console()
    flags = given(arguments, Plan)
    if arguments.earlier and "url" not in flags:
        raise InputError("--earlier needs --url")
    server = {name: flags.pop(name) for name in SERVER_OPTIONS if name in flags}
    options = read_fields(Plan, flags | {"header": server.get("header")})
    session = StoredSession(arguments.run, arguments.request_id, options)
    request = session.write(session.record)
    if session.record.get("body_bytes") is None:
        console.say("warning: this run did not store the size of its bodies, so only their tokens could be checked")
    if "url" not in server:
        sys.stdout.buffer.write(b"".join(request.written.request.parts) + b"\n" * sys.stdout.isatty())
        return 0
    to = make_plan(endpoint=session.plan.endpoint, **server)
    if len(to.urls) > 1:
        raise InputError("--url: a session goes to one server")
    earlier = [] if arguments.earlier == "none" else session.earlier(every_turn=arguments.earlier == "all")
    return int(not asyncio.run(send(session, [*map(session.write, earlier), request], to, _print)))


def _print(line: str) -> None:
    Console().result(plain(line))
