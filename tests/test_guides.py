"""The guides' commands: those that need no real server are run, and the flags of the others must exist."""

import contextlib
import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from loadgen.cli import main

ROOT = Path(__file__).parent.parent
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def commands(text):
    return "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "").splitlines()


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_can_be_tried_without_a_gpu(tmp_path, guide):
    lines = commands(guide.read_text().partition("## Without a GPU")[2])
    assert lines
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for line in lines:
        done = subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)
        status = re.search(r"# exits with (\d)", line)
        assert done.returncode == (int(status[1]) if status else 0), f"{line}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_the_flags_of_a_guide_exist(guide, capsys):
    for words in (shlex.split(line, comments=True) for line in commands(guide.read_text())):
        if words[:1] == ["loadgen"]:
            names = itertools.takewhile(str.isalpha, words[1 : 3 if words[1] in ("traces", "golden") else 2])
            with contextlib.suppress(SystemExit):
                main.run([*names, "--help-all"])
            known = capsys.readouterr().out.replace(",", " ").split()
            assert [word for word in words if word.startswith("--") and word not in known] == []
