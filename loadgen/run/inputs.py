"""Everything that a plan names, read before anything starts, so that bad input is refused at once."""

import os
from dataclasses import dataclass

from loadgen.base.console import Console
from loadgen.base.files import text_digest
from loadgen.engines.discovery import Worker, named_workers, worker_at
from loadgen.engines.power import check_sources
from loadgen.golden.verify import Point
from loadgen.load.client.gateway import Gateway
from loadgen.plan.options import Plan
from loadgen.plan.shape import LoadShape
from loadgen.plan.values import server_root
from loadgen.run.preflight.setup import corpus_text
from loadgen.run.profilers import nsys_script
from loadgen.workload.corpus import Corpus
from loadgen.workload.mix import corpus_for
from loadgen.workload.prompt.format import named_files
from loadgen.workload.prompt.tokenizer import ModelFiles


@dataclass(frozen=True)
class Inputs:
    """What all the runs of a job read."""

    corpus: Corpus | None  # None with --isl, whose prompts depend on the template
    files: ModelFiles | None  # of a tokenizer that the user named
    golden: Point | None
    workers: list[Worker]  # those that the user or the job's environment named
    corpus_digest: str | None  # of the text of `--corpus`

    def shape(self, plan: Plan) -> LoadShape:
        return LoadShape.of(plan, arrival_log=self.corpus is not None and self.corpus.times is not None)


def read_inputs(plan: Plan, console: Console) -> Inputs:
    golden = _golden_point(plan, console)
    if plan.power:
        check_sources(plan.power)
    nsys_script(plan, os.environ)  # refuses a hook that is not there
    workers = named_workers(plan.metrics, os.environ if plan.url else {})
    if not workers and len(plan.urls) > 1:
        workers = [worker_at(server_root(url)) for url in plan.urls]
    corpus = None if plan.isl else corpus_for(plan, plan.traces, console.progress)
    files = named_files(plan)
    plan.request_headers()  # refuses a key that no header can hold
    for url in plan.urls:
        Gateway.to(url, plan)  # refuses a wrong CA file or proxy
    return Inputs(corpus, files, golden, workers, _corpus_digest(plan))


def _corpus_digest(plan: Plan) -> str | None:
    if plan.corpus is None or not os.path.isfile(plan.corpus):  # a pipe can be read only once
        return None
    return text_digest(corpus_text(plan) or "")


def _golden_point(plan: Plan, console: Console) -> Point | None:
    if plan.golden is None and plan.recipe is None:
        return None
    from loadgen.inferencex.recipes.choose import point_for

    if (point := point_for(plan)) is None:
        console.say(f"{plan.recipe} keeps its real acceptance, so there is no pin to verify")
    return point
