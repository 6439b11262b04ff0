"""loadgen record"""

import asyncio
import tempfile
from pathlib import Path

from loadgen.base.console import Console
from loadgen.base.errors import InputError
from loadgen.cli.options import Parser
from loadgen.jobs.record.proxy import record
from loadgen.plan import values
from loadgen.plan.declare import read_option


def main(argv: list[str]) -> int:
    parser = Parser(
        "record",
        "A proxy for chat, messages and responses traffic that writes WEKA traces, until interrupted.\n"
        "They hold lengths, times and salted hashes: never text, and never a key.",
        "loadgen record --upstream http://localhost:8000 --out my-traces --port 8100",
    )
    parser.add_argument("--upstream", required=True, metavar="URL", help="where the agent's requests go on to")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="gets one file for each session")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    parser.add_argument("--port", default="8100", metavar="N", help="0 takes any free port (default: 8100)")
    arguments, console = parser.parse_args(argv), Console()
    upstream = read_option("--upstream", values.base_url, arguments.upstream)
    port = read_option("--port", values.whole(0, 65535), arguments.port)
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=arguments.out).close()
    except OSError as error:
        raise InputError(f"{arguments.out}: cannot write traces here ({error.strerror})") from None
    recorder = asyncio.run(record(upstream, arguments.out, arguments.host, port, console.say))
    console.say(f"recorded {recorder.requests} request(s) of {recorder.sessions} session(s) into {arguments.out}")
    for reason, count in recorder.skipped.most_common():
        console.say(f"passed on {count} request(s) without recording: {reason}")
    if recorder.estimated:
        console.say(f"warning: {recorder.estimated} replies had no usage, so their lengths are estimates")
    return 0
