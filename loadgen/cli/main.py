"""The `loadgen` command. Only the chosen command's module is imported, so that each starts quickly."""

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from loadgen.base.errors import InputError, RunError
from loadgen.base.version import __version__

COMMANDS = {
    "replay": "replay agent sessions at fixed concurrency, or a sweep of them",
    "ab": "say whether server B is better than A, in minutes",
    "tune": "find the best flags of a server for this workload",
    "stress": "raise the load until the server gives way",
    "search": "find the highest concurrency that holds an SLO",
    "report": "rebuild a run's report, or draw the frontier of sweeps",
    "resend": "print one request of a run, or send it again",
    "compare": "set two stored runs side by side, and say why they differ",
    "predict": "predict other loads and caches from a measured run",
    "sidecar": "run inside an srt-slurm or InferenceX job, from its environment",
    "profile": "take the place of `aiperf profile`",
    "prefetch": "fill the caches for compute nodes that are offline",
    "golden": "list, pin and measure golden acceptance lengths",
    "check": "check recipes and launchers against InferenceX's checklist",
    "traces": "inspect, convert and generate traces",
    "record": "record an agent's traffic as traces, through a proxy",
    "sim": "serve the simulator",
}
LOAD_COMMANDS = ("replay", "ab", "tune", "stress", "search", "sidecar", "profile")
USAGE = "\n".join(
    [
        "usage: loadgen COMMAND [options]\n\nA load generator for LLM inference servers that serve coding agents.\n",
        *(f"  {name:<10}{text}" for name, text in COMMANDS.items()),
        "\n`loadgen COMMAND --help` lists a command's options.\n\nexample:\n  loadgen replay --conc 32",
    ]
)


def run(argv: Sequence[str]) -> int:
    """The exit status: 0 for a valid result, 1 for an invalid or failed one, 2 for bad input."""
    try:
        if not argv or argv[0] in ("-h", "--help", "--version"):
            print(f"loadgen {__version__}" if "--version" in argv else USAGE, flush=True)
            return 0 if argv else 2
        if argv[0] not in COMMANDS:
            raise InputError(f"{argv[0]!r} is not a command; the choices are: {', '.join(COMMANDS)}")
        status: int = importlib.import_module(f"loadgen.cli.{argv[0]}").main(list(argv[1:]))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `loadgen … | head`
        return 1
    except (InputError, RunError) as error:
        _complain(error)
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    except (UnicodeError, TypeError):  # orjson raises the second for text that is not UTF-8
        from loadgen.plan.values import is_text

        if all(map(is_text, argv)):
            raise
        _complain(f"argument {[is_text(word) for word in argv].index(False) + 1} is not UTF-8 text")
        return 2
    except KeyboardInterrupt:
        _complain("interrupted; `loadgen report` reads whatever a run had written")
        return 130


def _complain(cause: object) -> None:
    from loadgen.base.files import plain

    with contextlib.suppress(OSError):
        print("loadgen:", plain(cause), file=sys.stderr)


def _open_closed_streams() -> None:
    """Else the next file or socket would take a closed stream's number, and get what is printed."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest free number, which is this stream's
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, "w" if number else "r"))


def main() -> NoReturn:
    _open_closed_streams()
    sends_load = len(sys.argv) > 1 and sys.argv[1] in LOAD_COMMANDS
    if sends_load and "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin beside the timing loop
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]  # a --between command may start an engine
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    status = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)  # without waiting for a download or a parse that a signal has made pointless
