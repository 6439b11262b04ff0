"""A seeded generator of text that looks like code and tool output, from which prompts are cut."""

import random

NOUNS = """user file path name value item node list data result error config state event token index table query cache
buffer stream block line text key type size count total limit offset record field model view page task job queue
worker client server request response header body status message session context handler option flag target source
output input format schema version module package class method object string number array map set tree graph edge link
port host time date range level mode group order price account image color frame batch step test case rule match
pattern""".split()
VERBS = """get set add load save read write parse build create update delete find check run start stop open close send
fetch apply merge split sort filter render convert handle process validate reset remove insert append copy""".split()
WORDS = """the a to of in is for that with not this from when it be are was has no new old first last each all any
empty valid missing default current next should must can will only after before because already still""".split()

_LINES = """def {v}_{n}(self, {n}, {n}=None):
    if not {n} or {n} in self.{n}s:
        return {n}.{v}({n}) if {n} else None
    for {n} in {v}_{n}s({n}, limit={d}):
        raise ValueError(f"{w} {n} {w} {w} {w} {n}")
    # {v} {w} {n} {w} {w} {v} {w} {n}
    {n} = await self.{n}.{v}({n} or {n})
from {n}.{n} import {v}_{n} as {n}
    with open({n}) as {n}, {n}.lock:
    assert {n} is not None and len({n}) > {d}
export async function {v}{N}({n}: {N}) {{
  const {n} = await {v}{N}(this.{n});
  if ({n} instanceof {N}) return new {N}({d});
  // {w} {n} {w} {w} {w} {v} {w} {n}
pub fn {v}_{n}(&mut self, {n}: &{N}) -> Result<{N}> {{
    let mut {n} = match self.{v}({n}) {{
func (s *{N}) {v}{N}({n} string) error {{
src/{n}/{n}.py:{d}: error: {w} {n} {w} {w} {n}
tests/test_{n}.py::test_{v}_{n} passed in {d} ms
INFO {n} {v} took {d} ms for {w} {n}
+    {n} = {v}({n}) if {n} is None else {n}
SELECT {n} FROM {n}s WHERE {n}_id = {d} ORDER BY {n};
I will {v} {w} {n} {w} {v} {w} {n} {w} {w} {n}.
The {n} {w} {w} {w} {n}, so we {v} {w} {n} {w} {v} it.""".splitlines()


def generate(lines: int, seed: int = 0) -> str:
    rng = random.Random(seed)
    text = "\n".join(rng.choices(_LINES, k=lines))
    numbers = [str(n) for n in range(512)]
    for slot, words in ("n", NOUNS), ("N", [n.title() for n in NOUNS]), ("v", VERBS), ("w", WORDS), ("d", numbers):
        around = text.split(f"{{{slot}}}")
        fills = [*rng.choices(words, k=len(around) - 1), ""]
        text = "".join(map(str.__add__, around, fills))
    return text.replace("{{", "{")
