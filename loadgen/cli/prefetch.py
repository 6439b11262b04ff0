"""loadgen prefetch"""

import os

from loadgen.base.files import plain
from loadgen.cli.options import Parser
from loadgen.inferencex.environment import job_dataset
from loadgen.workload.corpus import open_corpus
from loadgen.workload.parsing import sources
from loadgen.workload.prompt import tokenizer


def main(argv: list[str]) -> int:
    parser = Parser(
        "prefetch",
        "Download a tokenizer and traces into the Hugging Face cache, and check that they load.\n"
        "Run it on a login node, with HF_HOME or HF_HUB_CACHE on storage that the compute nodes see.\n"
        "With no flags it takes TOKENIZER or MODEL, and MODEL_PREFIX or WEKA_LOADER_OVERRIDE, from the environment.",
        "loadgen prefetch --tokenizer zai-org/GLM-5.2 --traces hf:semianalysisai/cc-traces-weka-062126",
    )
    parser.add_argument("--tokenizer", "--model", metavar="NAME[@REVISION]", help="a hub id")
    parser.add_argument("--traces", metavar="hf:OWNER/NAME[@REVISION]", help="a dataset on the hub")
    arguments = parser.parse_args(argv)
    name, traces = arguments.tokenizer, arguments.traces
    if not (name or traces):
        name = os.environ.get("TOKENIZER") or os.environ.get("MODEL")
        if os.environ.get("MODEL_PREFIX") or os.environ.get("WEKA_LOADER_OVERRIDE"):
            traces = f"hf:{job_dataset(os.environ)[0]['hf_dataset_name']}"
    if not (name or traces):
        parser.error("give --tokenizer or --traces, or set MODEL")
    if name:
        files = tokenizer.locate(name, refresh=True)
        tokenizer.load(files)
        print(plain(f"tokenizer {name}: {files.folder}"))
    if traces:
        path = sources.resolve(traces, refresh=True)
        print(plain(f"{len(open_corpus(traces))} traces of {traces}: {path}"))
    return 0
