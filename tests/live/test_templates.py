"""loadgen's rendering against `transformers.apply_chat_template`, byte for byte. It needs `pip install transformers`.

SmolLM2's own template is always checked, and so is each *.jinja in the folder that LIVE_TEMPLATES names. llama.cpp
keeps many under models/templates/.
"""

import json
import os
from pathlib import Path

import pytest

from loadgen.plan.options import make_plan
from loadgen.run.preflight.setup import offline_bodies
from loadgen.workload.formats.weka import read_trace
from loadgen.workload.prompt import tokenizer
from loadgen.workload.prompt.format import choose_format
from loadgen.workload.synth import Knobs, generate
from tests.live.common import TOKENIZER, expect

KNOBS = Knobs(count=4, turns=10, system_tokens=128, first_tokens=200, new_tokens=100, output_tokens=60, edit_rate=0.2)
OTHERS = sorted(map(str, Path(folder).glob("*.jinja"))) if (folder := os.environ.get("LIVE_TEMPLATES")) else []


@pytest.mark.templates
@pytest.mark.parametrize("path", [None, *OTHERS])
def test_a_template_is_rendered_and_joined_as_transformers_does(path):
    """As the sandbox renders it, and as `--endpoint completions` joins it, for every turn of synthetic sessions."""
    from transformers import AutoTokenizer

    theirs, files = AutoTokenizer.from_pretrained(TOKENIZER), tokenizer.locate(TOKENIZER)
    traces = [read_trace(raw, "synthetic") for raw in generate(KNOBS)]
    source, notes = path and Path(path).read_text(), []
    turns = rendered = joined = counted = 0
    for thinking in ("on", "off"):
        options = {"tokenizer": TOKENIZER, "chat_template": path, "apply_chat_template": True, "thinking": thinking}
        wording = choose_format(make_plan(**options), "model", files, True, notes.append)
        (chat, count, mark), (text, _, _) = (
            offline_bodies(make_plan(**options, endpoint=endpoint), notes.append)
            for endpoint in ("chat", "completions")
        )
        for trace, prompt in ((t, prompt) for t in traces for stream in t.streams for prompt in stream.prompts()):
            messages = json.loads(b"".join(chat.build(trace, prompt, mark, 1).parts))["messages"]
            wanted = theirs.apply_chat_template(
                messages, chat_template=source, tokenize=False, add_generation_prompt=True, **wording.kwargs
            )
            body = text.build(trace, prompt, mark, 1)
            turns += 1
            rendered += wording.template.render(messages, wording.kwargs) == wanted
            joined += json.loads(b"".join(body.parts))["prompt"] == wanted
            counted = max(counted, abs(body.tokens - count(wanted)))
    said = "".join(f"\n         {note}" for note in dict.fromkeys(notes) if not note.startswith("--thinking"))
    figures = f"{rendered} rendered and {joined} joined alike of {turns}; tokens off by at most {counted}"
    expect(rendered == joined == turns, f"{Path(path or TOKENIZER).name}: {figures}; {wording.kwargs}{said}")
