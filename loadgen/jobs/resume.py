"""What `--resume` keeps of a sweep's folder, and the changes of input that it refuses."""

from itertools import count
from pathlib import Path

from loadgen.base.errors import InputError
from loadgen.base.files import read_text, text_digest
from loadgen.base.model import Json
from loadgen.base.reasons import blame
from loadgen.plan.declare import Trait, flag, names_with
from loadgen.plan.options import Plan
from loadgen.results.folder.info import RUN, SetupInfo
from loadgen.results.folder.lock import in_use, refusal_in_use
from loadgen.results.folder.read import RunFolder, find_runs
from loadgen.run.inputs import Inputs
from loadgen.workload.prompt.template import find_template
from loadgen.workload.prompt.tokenizer import MAX_FILE_BYTES

Identities = dict[str, object]
"""For each input by its name, a digest or a name. None means that it is not known."""


class Resumption:
    """The earlier runs that stay in a sweep's folder. New points must have the same options and inputs."""

    def __init__(self, out: Path, points: dict[Path, int], plan: Plan, inputs: Inputs) -> None:
        """`points` are those that were asked for, by folder. The folder's other points stay as they are."""
        self.kept: dict[Path, RunFolder] = {}
        others = [
            run for point in sorted(out.glob("conc_*")) if ".unfinished" not in point.name for run in find_runs(point)
        ]
        for folder in dict.fromkeys([*points, *others]):
            if in_use(folder):
                raise refusal_in_use(folder)
            if (folder / RUN).is_file():
                earlier = RunFolder(folder)
                check_options(earlier.path, earlier.plan.saved(), plan)
                if folder == out and folder in points and earlier.plan.conc != points[folder]:
                    raise InputError(f"--resume: {out} is one run, at --conc {earlier.plan.conc}; choose another --out")
                if _stands(folder):
                    self.kept[folder] = earlier
        if self.kept:
            self._check(_of_inputs(plan, inputs))

    def check_setup(self, setup: SetupInfo) -> None:
        """For what only the server can tell: its model, and the tokenizer and template that go with that."""
        self._check(_of_setup(setup))

    def _check(self, now: Identities) -> None:
        for folder, earlier in self.kept.items():
            then = _of_setup(earlier.setup) | {"--corpus text": earlier.info.corpus_digest}
            for name, identity in now.items():
                if identity is not None and then[name] not in (None, identity):
                    raise InputError(
                        f"--resume: the {name} of {folder} and of this run differ; "
                        "go back to the earlier input, or choose another --out"
                    )


def set_aside(folder: Path) -> Path:
    """Renames a point that is to be played again."""
    if Path.cwd().is_relative_to(folder.resolve()):
        raise InputError(f"--resume: {folder} cannot be set aside from within; run from another folder")
    spares = (folder.with_name(f"{folder.name}.unfinished-{n}") for n in count(1))
    return folder.rename(next(path for path in spares if not path.exists()))


def check_options(path: Path, then: Json, plan: Plan) -> None:
    now, resumable = plan.saved(), names_with(Plan, Trait.RESUMABLE)
    for name, value in then.items():
        if name not in resumable and now.get(name, value) != value:
            raise InputError(f"--resume: {path} was run with {flag(name)} {value}, not {now[name]}")


def _stands(folder: Path) -> bool:
    """An overloaded point is a result. Any other fault may be gone when the point is played again."""
    from loadgen.results.run import Run

    return all(blame(code) == "overload" for code in Run(folder).summary["invalid_reasons"])


def _of_setup(setup: SetupInfo) -> Identities:
    return {
        "model": setup.model,
        "kind of server (simulated or real)": setup.simulated,
        "tokenizer": setup.tokenizer and (setup.tokenizer.digest or setup.tokenizer.name),
        "chat template": setup.chat_template_digest,
        "traces": setup.traces and setup.traces.digest,
    }


def _of_inputs(plan: Plan, inputs: Inputs) -> Identities:
    found: Identities = {"--corpus text": inputs.corpus_digest}
    if inputs.corpus is not None:
        found["traces"] = inputs.corpus.digest
    if inputs.files is not None:
        found["tokenizer"] = text_digest(read_text(inputs.files.vocabulary, MAX_FILE_BYTES))
    if plan.apply_chat_template and (template := find_template(inputs.files, plan.chat_template)):
        found["chat template"] = template.digest
    return found
