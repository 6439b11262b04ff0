"""What `run.json` says of a run: at its start, and once the preflight has settled the rest."""

import platform

from loadgen.base.clock import epoch_ns
from loadgen.base.version import __version__
from loadgen.plan.options import Plan
from loadgen.plan.shape import LoadShape
from loadgen.results.folder.info import (
    BodyInfo,
    CalibrationInfo,
    HostInfo,
    RunInfo,
    SetupInfo,
    TokenizerInfo,
    TracesInfo,
)
from loadgen.run.inputs import Inputs
from loadgen.run.preflight.setup import Setup
from loadgen.run.process.limits import usable_cores
from loadgen.workload.prompt.agent import AgentBodies


def describe_run(plan: Plan, inputs: Inputs) -> RunInfo:
    return RunInfo(
        created_ns=epoch_ns(),
        versions={"loadgen": __version__, "python": platform.python_version()},
        host=HostInfo(name=platform.node(), machine=platform.machine(), cores=usable_cores()),
        corpus_digest=inputs.corpus_digest,
        plan=plan,
        golden=inputs.golden,
        setup=SetupInfo(simulated=not plan.url, latency_from=inputs.shape(plan).latency_from),
    )


def describe_setup(plan: Plan, setup: Setup, shape: LoadShape, traces_digest: str | None = None) -> SetupInfo:
    corpus, template, calibration = setup.corpus, setup.prompt_format.template, None
    if setup.calibration is not None:
        calibration = CalibrationInfo(scale=setup.calibration.scale, error=setup.calibration.error)
    return SetupInfo(
        model=setup.model,
        simulated=setup.simulated,
        context_window=setup.window,
        tokenizer=TokenizerInfo(name=setup.tokenizer.name, digest=setup.tokenizer.digest, calibration=calibration),
        chat_template=None if template is None else template.place,
        chat_template_digest=None if template is None else template.digest,
        chat_template_kwargs=plan.shown(setup.prompt_format.kwargs),
        merged_roles=setup.prompt_format.limits.alternate,
        template_overhead=setup.bodies.overhead._asdict(),
        traces=TracesInfo(
            name=corpus.name,
            format=corpus.format,
            count=len(corpus),
            left_out=corpus.left_out,
            digest=traces_digest,
            sources=corpus.sources,
        ),
        latency_from=shape.latency_from,
    )


def describe_bodies(setup: Setup) -> BodyInfo:
    bodies, costs = setup.bodies, tuple[int, ...]()
    if isinstance(bodies, AgentBodies):
        costs = (bodies.costs.definitions, bodies.costs.definitions_with_system, *bodies.costs.calls)
    template, bos = setup.prompt_format.template, setup.prompt_format.drop_prefix
    now = None if template is None else template.now
    return BodyInfo(bodies.endpoint.only_max_tokens, bodies.limits.no_system, bos, costs, now)
