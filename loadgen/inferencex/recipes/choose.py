"""Which golden point a launch must be pinned to, by InferenceX's rule."""

from loadgen.base.errors import InputError
from loadgen.golden.curves import CONDITIONS, Curve, find_curve, load_curves
from loadgen.golden.verify import Point
from loadgen.inferencex.recipes.job import thinking_of
from loadgen.inferencex.recipes.launch import NO_ENGINE, Launch, Role, Setting
from loadgen.inferencex.recipes.speculation import Pin, Speculation, config_line, read_pin, read_speculation
from loadgen.inferencex.recipes.srt import launch_of, read_recipe
from loadgen.inferencex.recipes.workload import UNTOLD
from loadgen.plan.options import Plan

LENGTH_TOLERANCE = 0.005  # lengths are published to two places


def method_of(speculation: Speculation, model_prefix: str) -> str:
    """The engine's method, by the name that curves use."""
    if speculation.method == "eagle" and model_prefix.lower() == "minimaxm3":
        return "eagle3"
    if speculation.method in ("eagle", "nextn") or speculation.method.endswith("_mtp"):
        return "mtp"
    return speculation.method


def choose(curves: list[Curve], speculation: Speculation, model_prefix: str, thinking: str | None) -> Point:
    """The point on the fitting curve that states the most conditions.

    Pinning replaces vLLM's verifier, and must not change the choice. So a provisional curve for one verifier
    yields to a published curve for all.
    """
    own = [curve for curve in curves if model_prefix.lower() in curve.select.get("model_prefixes", ())]
    if not own:
        prefixes = sorted({prefix for curve in curves for prefix in curve.select.get("model_prefixes", ())})
        raise InputError(f"no curve is for the model prefix {model_prefix!r}; the choices are: {', '.join(prefixes)}")
    fitting = _fitting(own, speculation, model_prefix)
    if not all(curve.provisional for curve in fitting):
        fitting = [curve for curve in fitting if not (curve.provisional and "verify" in curve.select)]
    most = [curve for curve in fitting if len(curve.select) == max(len(each.select) for each in fitting)]
    if len(most) != 1:
        facts = _facts(speculation, model_prefix)
        stated = ", ".join(f"{name} {value or 'unstated'}" for name, value in facts.items() if name != "verify")
        choices = ", ".join(curve.name for curve in most or own)
        cause = "several curves fit" if most else "no curve fits"
        raise InputError(f"{cause} {stated}; the choices are: {choices}")
    return most[0].point(thinking, speculation.k)


def passed_over(curves: list[Curve], speculation: Speculation, model_prefix: str, chosen: Point) -> list[Point]:
    """The same point on the provisional curves for this launch's verifier, which later InferenceX may inject."""
    return [
        curve.point(chosen.thinking, chosen.k)
        for curve in _fitting(curves, speculation, model_prefix)
        if curve.provisional and "verify" in curve.select and curve.name != chosen.curve
        if chosen.k in curve.points.get(chosen.thinking, {})
    ]


def _facts(speculation: Speculation, model_prefix: str) -> dict[str, str | None]:
    return {
        "method": method_of(speculation, model_prefix),
        "draft_family": "gqa" if "gqa" in (speculation.draft_model or "").lower() else "default",
        "draft_sample": speculation.draft_sample,
        "verify": "block" if speculation.verify == "synthetic" else speculation.verify,
    }


def _fitting(curves: list[Curve], speculation: Speculation, model_prefix: str) -> list[Curve]:
    facts = _facts(speculation, model_prefix)
    return [
        curve
        for curve in curves
        if model_prefix.lower() in curve.select.get("model_prefixes", ())
        and all(curve.select.get(name, facts[name]) == facts[name] for name in CONDITIONS)
    ]


def unpinned_because(launch: Launch, speculation: Speculation | None) -> str | None:
    """Why this launch must keep its real acceptance, if it must."""
    if launch.evaluation:
        return "it is an accuracy run"
    if speculation is None or str(launch.client_env.get("SPEC_DECODING", Setting("")).value).lower() == "none":
        return "it does not speculate"
    if launch.agentic is False:
        return "it runs fixed lengths, not AgentX"
    return "it uses adaptive verification" if speculation.adaptive else None


def read_role(launch: Launch, role: Role) -> tuple[Speculation | None, Pin | None]:
    try:
        return read_speculation(role), read_pin(role)
    except ValueError as error:
        raise InputError(f"{launch.file}: line {config_line(role)}: {error}") from None


def point_of(launch: Launch, curves: list[Curve], model_prefix: str | None, thinking: str | None) -> Point | None:
    """The launch's golden point; None if it is not to be pinned."""
    if (role := launch.generator) is None or role.engine is None:
        raise InputError(f"{launch.place}: {NO_ENGINE}")
    speculation, _ = read_role(launch, role)
    thinking = thinking_of(launch, thinking)
    if speculation is None or unpinned_because(launch, speculation):
        return None
    if launch.agentic is None:
        raise InputError(f"{launch.place}: {UNTOLD}")
    if model_prefix is None:
        raise InputError(f"{launch.place}: a recipe does not hold its model prefix; give --model-prefix")
    if speculation.k is None:
        raise InputError(f"{launch.place}: line {speculation.line}: the draft length K is not stated")
    try:
        return choose(curves, speculation, model_prefix, thinking)
    except InputError as error:
        raise InputError(f"{launch.place}: line {speculation.line}: {error}") from None


def point_for(plan: Plan) -> Point | None:
    """The golden point that --golden or --recipe names."""
    if plan.golden is not None:
        return find_curve(load_curves(plan.golden_dir), plan.golden).point(plan.thinking, plan.k)
    assert plan.recipe is not None
    document, variants = read_recipe(plan.recipe)
    curves = load_curves(plan.golden_dir)
    document.refuse_repeats()
    points = {point_of(launch_of(document.name, each), curves, plan.model_prefix, plan.thinking) for each in variants}
    if len(points) > 1:
        choices = ", ".join(str(variant.selector) for variant in variants)
        raise InputError(f"{document.name}: its variants are pinned differently; name one of: {choices}")
    return points.pop()
