"""loadgen golden"""

import asyncio
import re
from pathlib import Path

from loadgen.base.files import plain
from loadgen.base.model import Json
from loadgen.base.yamlfile import dump
from loadgen.cli.golden_pin import add_curve_flags, pin, read_curve_flags
from loadgen.cli.options import Parser, dispatch, given, print_json
from loadgen.golden import curve_file
from loadgen.golden.curves import find_curve, load_curves
from loadgen.plan import values as v
from loadgen.plan.declare import read_option
from loadgen.plan.options import Plan, make_plan

MEASURE_OPTIONS = (
    *(
        "url",
        "model",
        "endpoint",
        "header",
        "query",
        "ca_file",
        "https_proxy",
        "extra_body",
        "wait",
        "request_timeout",
        "conc",
        "metrics",
    ),
    *("tokenizer", "chat_template", "chat_template_kwargs", "thinking"),
)


def main(argv: list[str]) -> int:
    about = "Golden acceptance lengths (AL): the value to which speculative decoding is pinned in a benchmark."
    actions = {"list": _list, "show": _show, "pin": pin, "measure": _measure}
    return dispatch("golden", about, actions, argv, "loadgen golden show minimaxm3_eagle3_gqa --thinking on --k 3")


def _list(argv: list[str]) -> int:
    """list the curves"""
    from loadgen.results.report.tables import Grid
    from loadgen.results.report.terminal import grid_text

    parser = Parser("golden list", "List the golden curves.", "loadgen golden list")
    parser.add_fields(Plan, only=["golden_dir"])
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args(argv)
    curves = load_curves(arguments.golden_dir)
    if arguments.json:
        print_json(
            [
                {"curve": c.name, "model": c.model, "provisional": c.provisional, **c.select, "points": c.points}
                for c in curves
            ]
        )
        return 0
    rows = [
        [
            curve.name,
            ",".join(curve.select.get("model_prefixes", ["-"])),
            curve.select.get("method", "-"),
            ", ".join(f"{mode} K={min(ks)}-{max(ks)}" for mode, ks in curve.points.items() if ks),
            curve.status,
        ]
        for curve in curves
    ]
    print(grid_text(Grid(["Curve", "model prefix", "method", "thinking", "status"], rows), left=(0, 1, 2, 3, 4)))
    return 0


def _show(argv: list[str]) -> int:
    """show a curve, or one point of it"""
    example = "loadgen golden show minimaxm3_eagle3_gqa --thinking on --k 3"
    parser = Parser(
        "golden show", "Show a curve with its source and conditions, or one point.", example, operands="CURVE"
    )
    parser.add_argument("curve", metavar="CURVE", help="a name from `loadgen golden list`, or a file")
    add_curve_flags(parser)
    arguments = parser.parse_args(argv)
    thinking, k = read_curve_flags(arguments)
    curve = find_curve(load_curves(arguments.golden_dir), arguments.curve)
    if thinking is None and k is None:
        lengths = {f"thinking_{mode}": points for mode, points in curve.points.items()}
        whole = {"curve": curve.name, **curve.about, "provisional": curve.provisional, "acceptance_length": lengths}
        if arguments.json:
            print_json(whole)
        else:
            print("\n".join(map(plain, dump(whole).splitlines())))
        return 0
    point = curve.point(thinking, k)
    if arguments.json:
        print_json(point._asdict())
    else:
        print(plain(point))
    return 0


def _measure(argv: list[str]) -> int:
    """measure a point of a new curve on an unpinned server"""
    from loadgen.base.console import Console
    from loadgen.base.files import write_whole
    from loadgen.jobs.measure_curve import Collection

    parser = Parser(
        "golden measure",
        "Measure the acceptance length of a server that is not pinned, on real prompts, and add it to a curve file.",
        "loadgen golden measure --url http://localhost:8000 --prompts coding.jsonl --k 3 --out my_curve.yaml",
    )
    parser.add_argument("--prompts", type=Path, metavar="FILE", help="JSON lines, or a prompt a line")
    parser.add_argument("--k", metavar="K", help="the draft length that the server runs with")
    parser.add_argument("--max-tokens", metavar="TOKENS", help="the longest reply (default: 4096)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the curve file (default: <model>.yaml)")
    parser.add_argument("--replace", action="store_true", help="replace the point if the file has it")
    helps = {"url": "the server", "conc": "prompts at a time (default: 1)", "thinking": "the mode (default: on)"}
    parser.add_fields(Plan, only=MEASURE_OPTIONS, extra_body="the sampling, such as '{\"temperature\": 1.0}'", **helps)
    arguments, console = parser.parse_with_config(argv), Console()
    for name in ("url", "prompts", "k"):
        if getattr(arguments, name) is None:
            parser.error(f"--{name} is required")
    k, max_tokens = (
        read_option("--k", v.whole(1, 1024), arguments.k),
        read_option("--max-tokens", v.whole(2), arguments.max_tokens or 4096),
    )
    plan = make_plan(**{"conc": 1, "thinking": "on"} | given(arguments, Plan) | {"k": None, "out": None})
    files: dict[Path, Json] = {}

    def open_file(model: str) -> None:
        path = arguments.out or Path(re.sub(r"[^\w.-]", "_", model).lstrip(".") + ".yaml")
        files[path] = curve_file.open_curve(path, model, str(plan.thinking), k, arguments.replace)

    collection = Collection(plan, curve_file.read_prompts(arguments.prompts), k, max_tokens, console)
    length, evidence = asyncio.run(collection.run(open_file))
    path, curve = files.popitem()
    interval = "95% interval {:.2f} to {:.2f}".format(*evidence["interval"]) if evidence["interval"] else "no interval"
    label = "simulated AL" if evidence["simulated"] else "AL"
    print(f"{label} {length:.2f} ({interval}) over {evidence['drafts']:,} drafts")
    write_whole(path, [curve_file.with_point(curve, str(plan.thinking), k, length, evidence).encode()])
    console.say(f"added K={k}, thinking {plan.thinking}, to {path}")
    return 0
