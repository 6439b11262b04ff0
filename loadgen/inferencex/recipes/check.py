"""Checking one recipe or launcher: every finding once, with the variants that it holds for."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loadgen.base.errors import InputError
from loadgen.base.files import read_text
from loadgen.base.yamlfile import MAX_BYTES, Document
from loadgen.golden.curves import Curve
from loadgen.inferencex.recipes import rules
from loadgen.inferencex.recipes.job import thinking_of
from loadgen.inferencex.recipes.launch import UNKNOWN, Setting
from loadgen.inferencex.recipes.rules import BREACH, NOTE, PASS, UNDECIDED, Level, RuleResult
from loadgen.inferencex.recipes.shell.follow import Script, TooIntricate
from loadgen.inferencex.recipes.srt import launch_of, select_variants, split_selector

NOT_CHECKED = (
    "whether the model is deprecated, the changelog, waivers, green runs and evals need the repository or a person"
)
_Results = Iterator[tuple[str | None, RuleResult]]  # each with its variant


class FileFinding(NamedTuple):
    """A rule's result in one file, with the variants that it holds for."""

    file: str
    line: int
    level: Level
    rule: str
    message: str
    variants: list[str]


def check_file(
    argument: str, curves: list[Curve], model_prefix: str | None, thinking: str | None, passes: bool = False
) -> list[FileFinding]:
    """With `passes`, also the rules that were applied and that no variant gave a cause for doubt."""
    path, selector = split_selector(argument)
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        raise InputError(f"{path}: is empty")
    if "\0" in text:
        raise InputError(f"{path}: is not text")
    if _is_script(path, text):
        found = _script(path, text, curves, model_prefix, thinking)
    else:
        found = _recipe(path, text, selector, curves, model_prefix, thinking)
    variants: dict[RuleResult, dict[str | None, None]] = {}
    for variant, finding in found:
        shown = finding._replace(line=max(1, finding.line), message=finding.message.replace(UNKNOWN, "…"))
        variants.setdefault(shown, {})[variant] = None
    doubted = {each.rule for each in variants if each.level not in (NOTE, PASS)}
    listed = [each for each in sorted(variants) if each.level != PASS or (passes and each.rule not in doubted)]
    return [FileFinding(str(path), *each, list(filter(None, variants[each]))) for each in listed]


def _is_script(path: Path, text: str) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".sh", ".bash", ".sbatch", ".slurm") or (
        suffix not in (".yaml", ".yml") and text.lstrip().startswith("#!")
    )


def _recipe(
    path: Path, text: str, selector: str | None, curves: list[Curve], model_prefix: str | None, thinking: str | None
) -> _Results:
    document = Document(text, str(path))
    yield from ((None, result) for result in rules.applied("duplicate-key", "engine-patch"))
    for line, key in document.repeats:
        message = f"the key {key!r} is repeated, and YAML keeps only the last"
        yield None, RuleResult(line, BREACH, "duplicate-key", message)
    for variant in select_variants(document, selector):
        config, launch = variant.config, launch_of(str(path), variant)
        findings = list(rules.check_launch(launch, curves, model_prefix, thinking_of(launch, thinking)))
        for place in ("setup_script",), ("benchmark", "command"):
            lines = re.sub(r"^\s*#.*", "", str(config.find(*place) or ""), flags=re.MULTILINE).splitlines()
            findings += [
                each for line in lines for each in rules.check_patches(Setting(line.strip(), config.line(*place)))
            ]
        if re.fullmatch(r"\S+", script := str(config.find("setup_script") or "")):
            findings.append(
                RuleResult(config.line("setup_script"), UNDECIDED, "engine-patch", f"a person must read {script}")
            )
        yield from ((variant.selector, finding) for finding in findings)


def _script(path: Path, text: str, curves: list[Curve], model_prefix: str | None, thinking: str | None) -> _Results:
    script = Script(text, str(path))
    try:
        launches, cause = script.launches(), "it starts no engine itself"
    except TooIntricate as limit:
        launches, cause = [], str(limit)
    if not launches:
        yield None, RuleResult(1, UNDECIDED, "golden-al", f"{cause}, so its engine settings are not checked")
    for launch in launches:
        yield from ((None, finding) for finding in rules.check_launch(launch, curves, model_prefix, thinking))
    yield from ((None, result) for result in rules.applied("engine-patch"))
    for command in script.commands:
        if command.words and command.words[0].text not in ("echo", "printf"):
            line = Setting(" ".join(word.text for word in command.words), command.words[0].line)
            yield from ((None, finding) for finding in rules.check_patches(line))
