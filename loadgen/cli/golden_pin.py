"""loadgen golden pin"""

import argparse
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import NoReturn

from loadgen.base.errors import InputError
from loadgen.base.files import plain
from loadgen.base.model import Json
from loadgen.base.yamlfile import dump
from loadgen.cli.options import Parser, print_json
from loadgen.golden.curves import Curve, find_curve, load_curves
from loadgen.golden.verify import Point
from loadgen.inferencex.recipes.choose import point_of, read_role, unpinned_because
from loadgen.inferencex.recipes.launch import ENGINES, Launch, engine_named, engine_of
from loadgen.inferencex.recipes.pin import (
    FLAGS_VARIABLE,
    PinnedCommand,
    check_recipe,
    pin_command,
    pinned_recipe,
    recipe_edits,
)
from loadgen.inferencex.recipes.rules import FRAGMENT_PIN
from loadgen.inferencex.recipes.speculation import pin_settings
from loadgen.inferencex.recipes.srt import launch_of, read_recipe
from loadgen.plan import values as v
from loadgen.plan.declare import read_option
from loadgen.plan.options import Plan


def add_curve_flags(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_fields(Plan, only=("thinking", "k", "golden_dir"), thinking="the thinking mode", k="the draft length")


def read_curve_flags(arguments: argparse.Namespace) -> tuple[str | None, int | None]:
    thinking = None if arguments.thinking is None else read_option("--thinking", v.thinking, arguments.thinking)
    k = None if arguments.k is None else read_option("--k", v.whole(1, 1024), arguments.k)
    return thinking, k


def pin(argv: list[str]) -> int:
    """print an engine's pinned settings, launch it pinned, or pin a recipe"""
    parser = Parser(
        "golden pin",
        f"Print an engine's environment and ${FLAGS_VARIABLE} for `eval`, launch its command pinned, or pin a recipe.",
        f'eval "$(loadgen golden pin glm5.2_mtp --thinking on --k 3 --engine vllm)"; vllm serve M ${FLAGS_VARIABLE}',
        "loadgen golden pin glm5.2_mtp --thinking on --k 3 -- python -m sglang.launch_server --model-path MODEL",
        "loadgen golden pin --recipe agentic.yaml:override_c1 --model-prefix glm5.2 --thinking on --out pinned.yaml",
        operands="[CURVE] [-- COMMAND...]",
    )
    parser.add_argument("curve", nargs="?", metavar="CURVE", help="a name from `loadgen golden list`, or a file")
    parser.add_argument("--engine", metavar="|".join(ENGINES), help="(default: the one that COMMAND starts)")
    parser.add_argument("--draft-model", metavar="MODEL", help="a name or a path (default: COMMAND's, or the curve's)")
    parser.add_argument("--eval", action="store_true", help="take the pin out, for an accuracy run")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a new file for the pinned recipe (default: print it)")
    add_curve_flags(parser)
    parser.add_fields(Plan, only=("recipe", "model_prefix"), recipe="pin this recipe; it decides the curve and K")
    split = argv.index("--") if "--" in argv else len(argv)
    arguments, command = parser.parse_args(argv[:split]), argv[split + 1 :]
    curves = load_curves(arguments.golden_dir)
    thinking, k = read_curve_flags(arguments)
    if arguments.draft_model is not None and not (arguments.draft_model.strip() and arguments.curve):
        parser.error("--draft-model needs a model's name or path, and a CURVE; a recipe names its own draft")
    if arguments.recipe is not None:
        if arguments.curve or arguments.engine or k or command:
            parser.error("--recipe decides the curve, K and the engine, and takes no command")
        return _pin_recipe(arguments, curves, thinking)
    if arguments.out:
        parser.error("--out needs --recipe")
    if not (arguments.curve or arguments.eval):
        parser.error("give a CURVE, or --recipe")
    engine = engine_named(arguments.engine) if arguments.engine else engine_of(command)
    if engine is None:
        parser.error(f"--engine must be one of {', '.join(ENGINES)}")
    curve = find_curve(curves, arguments.curve) if arguments.curve else None
    point = curve.point(thinking, k) if curve else None
    pinned = pin_command(engine, command, curve, point, arguments.eval, arguments.draft_model)
    _warn_if_provisional(point)
    if arguments.json:
        about = (point._asdict() if point else {}) | {"engine": engine, "pinned": not arguments.eval}
        env = {name: value for name, value in pinned.env.items() if value is not None}
        unset = sorted(pinned.env.keys() - env.keys())
        print_json(about | {"args": pinned.words, "env": env, "unset": unset, "config": pinned.config})
        return 0
    if pinned.config:
        print(f"the engine's YAML file must hold {json.dumps(pinned.config)}", file=sys.stderr)
    if command:
        _launch(pinned)
    print(pinned.shell())
    return 0


def _warn_if_provisional(point: Point | None) -> None:
    if point is not None and point.provisional:
        print(plain(f"warning: the curve {point.curve} is provisional"), file=sys.stderr)


def _launch(pinned: PinnedCommand) -> NoReturn:
    env = {name: value for name, value in (dict(os.environ) | pinned.env).items() if value is not None}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the engine would inherit that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(pinned.words[0], pinned.words, env)
    except OSError as error:
        raise InputError(f"{pinned.words[0]}: cannot be started ({error.strerror})") from None


def _variant_json(launch: Launch, point: Point | None) -> Json:
    row: Json = dict.fromkeys(("variant", "engine", "role", *Point._fields, "settings"))
    row["variant"] = launch.variant
    if (role := launch.generator) is not None:
        row |= {"engine": role.engine, "role": role.name}
        if point is not None:
            row |= point._asdict() | {"settings": pin_settings(str(role.engine), point.length)}
    return row


def _outcome(launch: Launch, point: Point | None, evaluation: bool) -> str:
    if point is not None:
        return f"pinned to AL {point}; {FRAGMENT_PIN}" if launch.fragment else f"pinned to AL {point}"
    if evaluation or launch.generator is None:
        return "left with real acceptance"
    return f"left with real acceptance, since {unpinned_because(launch, read_role(launch, launch.generator)[0])}"


def _pin_recipe(arguments: argparse.Namespace, curves: list[Curve], thinking: str | None) -> int:
    document, variants = read_recipe(arguments.recipe)
    document.refuse_repeats()
    edits, rows, outcomes = [], [], Counter[tuple[Point | None, str]]()
    for variant in variants:
        launch = launch_of(document.name, variant)
        point = None if arguments.eval else point_of(launch, curves, arguments.model_prefix, thinking)
        if point is not None:
            check_recipe(launch, next(curve for curve in curves if curve.name == point.curve))
        edits.append((variant, recipe_edits(variant, launch, point)))
        outcomes[point, _outcome(launch, point, arguments.eval)] += 1
        rows.append(_variant_json(launch, point))
    recipe = pinned_recipe(document, edits)
    for (point, text), count in outcomes.items():
        _warn_if_provisional(point)
        print(plain(f"{count} variant(s) {text}"), file=sys.stderr)
    if arguments.out is not None:
        try:
            with arguments.out.open("x", encoding="utf-8") as file:
                file.write(dump(recipe))
        except OSError as error:
            raise InputError(f"{arguments.out}: {error.strerror}") from None
    if arguments.json:
        print_json({"variants": rows, "recipe": recipe})
    elif arguments.out is None:
        print(dump(recipe), end="")
    return 0
