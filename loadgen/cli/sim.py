"""loadgen sim"""

import asyncio
import contextlib
import signal
from dataclasses import replace
from pathlib import Path

import uvloop

from loadgen.cli.options import Parser, build, given
from loadgen.run.process.limits import raise_file_limit
from loadgen.simulation.server.server import serve
from loadgen.simulation.server.settings import Settings


def main(argv: list[str]) -> int:
    parser = Parser(
        "sim",
        "Serve a simulated OpenAI-compatible engine, or a router before several, until interrupted.",
        "loadgen sim --port 8000 --workers 2 --router round_robin --dialect sglang --k 3 --acceptance 2.78",
    )
    parser.add_argument("--like", type=Path, metavar="RUN", help="take the sizes and speeds that fit this run")
    parser.add_fields(Settings)
    arguments = parser.parse_args(argv)
    settings = build(arguments, Settings)
    if arguments.like is not None:
        from loadgen.jobs.predict import fitted_server

        flags = {name: getattr(settings, name) for name in given(arguments, Settings)}
        settings = replace(fitted_server(arguments.like), **flags)
    raise_file_limit()
    uvloop.run(_serve(settings))
    return 0


async def _serve(settings: Settings) -> None:
    serving = asyncio.create_task(serve(settings, lambda url: print(f"simulated server at {url}", flush=True)))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await serving
