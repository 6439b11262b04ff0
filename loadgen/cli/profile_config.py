"""`profile --config`: the harness's flags from a file."""

import json
from pathlib import Path
from typing import Any

from loadgen.base.errors import InputError
from loadgen.base.model import Json
from loadgen.inferencex import flags
from loadgen.jobs.config import is_run, read_config
from loadgen.plan import values
from loadgen.plan.declare import declarations, flag, read_option
from loadgen.plan.options import Plan


def flags_from_file(argv: list[str]) -> Json:
    """Values are read again with the others. Reading them here too lets an error name its line."""
    named = flags.read_flags(flags.grouped(argv)).get("config")
    if named is None:
        return {}
    if is_run(Path(named)):
        raise InputError(f"{named}: `loadgen replay --config` repeats a run; `profile` takes a file of its flags")
    readers = {name: each.read for name, each in declarations(Plan).items()}
    readers |= {"extra_inputs": flags.extra_inputs, "start_low": values.share, "start_high": values.share}
    config, given = read_config(Path(named)), {}
    for key, value in config.options.items():
        if value is None:
            continue
        try:
            for name, text in flags.read_flags([(flag(key), _words(key, value))]).items():
                if name == "config" or name in given:
                    raise InputError(f"{flag(key)} is given twice")
                if name in readers:
                    read_option(flag(key), readers[name], text)
                given[name] = text
        except InputError as error:
            raise InputError(f"{config.places[key]}: {error}") from None
    return given


def _words(key: str, value: Any) -> list[str]:
    """A file's value, as it would follow its flag."""
    if isinstance(value, dict) and key == "header":
        return [f"{name}: {content}" for name, content in value.items()]
    if isinstance(value, dict):
        return [json.dumps(read_option(flag(key), values.json_object, value))]
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise InputError(f"{flag(key)} takes a list of plain values")
    return [str(item) for item in items]
