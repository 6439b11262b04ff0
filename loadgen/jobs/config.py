"""Options from a file, or from a stored run."""

import os
from pathlib import Path
from typing import NamedTuple

import orjson

from loadgen.base.errors import InputError
from loadgen.base.files import read_text
from loadgen.base.model import Json
from loadgen.base.redaction import HIDDEN
from loadgen.plan.declare import Trait, flag, names_with
from loadgen.plan.options import Plan, stored_options
from loadgen.plan.values import weighted_path
from loadgen.results.folder.info import RUN
from loadgen.results.folder.read import RunFolder, find_runs


class Config(NamedTuple):
    """Options by the names of their fields, not yet validated."""

    options: Json
    places: dict[str, str]  # where each stands in a file; empty for a run's
    lost: list[str]  # what a stored run cannot give back
    started_server: bool = False  # the stored run did, with a command that is never run again unasked


STORED_COMMAND = "its server was started by a command, which a repeat does not run; give --serve or --url"


def is_run(path: Path) -> bool:
    return path.name == RUN or path.is_dir()


def read_config(path: Path) -> Config:
    if is_run(path):
        return _from_runs(path.parent if path.name == RUN else path)
    from loadgen.base.yamlfile import MAX_BYTES, Document, fold  # YAML is slow to import

    root = Document(read_text(path, MAX_BYTES), str(path)).refuse_repeats().root
    config = Config({}, {}, [])
    for key, value in root.items():
        name, place = fold(key).replace("-", "_"), f"{path}: line {root.line(str(key))}"
        if name in config.options:
            raise InputError(f"{place}: {flag(name)} is given twice")
        config.options[name], config.places[name] = value, place
    return config


def _from_runs(path: Path) -> Config:
    """A sweep's folder gives all its points."""
    if not (plans := [RunFolder(folder).plan.saved() for folder in find_runs(path)]):
        raise InputError(f"{path}: holds no run to repeat")
    config = repeated(plans[0])
    if any(repeated(plan | {"conc": plans[0]["conc"]}).options != config.options for plan in plans):
        raise InputError(f"{path}: its runs differ in more than --conc; name one of them")
    if len(concs := sorted({plan["conc"] for plan in plans})) > 1:
        config.options["conc"] = concs
    return config


def repeated(saved: Json) -> Config:
    """The options that play a stored plan again, into a new folder."""
    options, lost = stored_options(saved) | {"conc": saved["conc"]}, []
    options.pop("out", None)
    command = options.pop("serve", None)
    for name in filter(options.get, names_with(Plan, Trait.SECRET)):
        if options[name] == HIDDEN:
            del options[name]
            lost.append(f"{flag(name)} is left out, since it may have held a key and was not saved")
        elif isinstance(options[name], dict):
            hidden = [key for key, value in options[name].items() if HIDDEN.encode() in orjson.dumps(value)]
            options[name] = {key: value for key, value in options[name].items() if key not in hidden}
            lost += [
                f"{flag(name)} {key} is left out, since it may have been a key and was not saved" for key in hidden
            ]
    for name in filter(options.get, names_with(Plan, Trait.PATH)):
        is_mix = isinstance(options[name], list)
        for path in [weighted_path(each)[0] for each in options[name]] if is_mix else [options[name]]:
            if not (str(path).startswith("hf:") or os.path.exists(os.path.expanduser(path))):
                lost.append(f"{flag(name)} {path} is not here; name where it is now")
    return Config(options, {}, lost, started_server=command is not None)
