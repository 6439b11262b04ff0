"""A chat template is a program from elsewhere, and runs within limits."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from loadgen.base.errors import InputError
from loadgen.workload.prompt import sandbox
from loadgen.workload.prompt.template import Refused, Template
from tests.support import call, weka

LOOPS = "{% for a in range(100000) %}{% for b in range(100000) %}{% endfor %}{% endfor %}"
ECHO = "{% for m in messages %}{{ m.content }}{% endfor %}"
DOUBLING = "{% set n = namespace(s='ab') %}{% for _ in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}"


@pytest.fixture
def refusal(tmp_path, refused):
    def of(source):
        (tmp_path / "t.jinja").write_text(source + ECHO)
        (tmp_path / "t.json").write_text(json.dumps(weka([call(0, 1)])))
        return refused("traces", "plan", tmp_path / "t.json", "--body", 0, "--chat-template", tmp_path / "t.jinja")

    return of


@pytest.mark.parametrize(
    "source",
    [
        LOOPS,
        "{% if messages|length == 3 %}" + LOOPS + "{% endif %}",
        "{% macro f(n) %}{% if n %}{% set a = f(n - 1) %}{% set b = f(n - 1) %}{% endif %}{% endmacro %}{{ f(60) }}",
        "{{ 9 ** (9 ** 9) > 1 }}",  # folded while it compiles, in one call to C
        "{% for a in range(100) %}{% for b in range(100000) %}{% endfor %}{% endfor %}",  # slow on every render
    ],
)
def test_a_template_cannot_take_endless_time(monkeypatch, refusal, source):
    monkeypatch.setattr(sandbox, "MAX_CPU_S", 0.5)
    assert "t.jinja: takes over the limit of 0.5 s of CPU time" in refusal(source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ 'a' * 10**10 }}", "512 MB of memory"),
        ("{{ ([1] * 10**9)|length }}", "512 MB of memory"),
        ("{{ 'a'|center(10**10) }}", "512 MB of memory"),
        (DOUBLING, "512 MB of memory"),
        ("{{ 'a' * 10**6 }}", "256 KB beyond its messages"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself without end"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_template_cannot_take_endless_memory(refusal, source, words):
    assert words in refusal(source)


def test_the_limit_holds_in_a_thread_and_for_later_renders(monkeypatch):
    monkeypatch.setattr(sandbox, "MAX_CPU_S", 0.5)
    template = Template(LOOPS, "t", {})
    with ThreadPoolExecutor(2) as threads:
        for future in [threads.submit(template.render, [], {}) for _ in range(3)]:
            with pytest.raises(InputError, match="CPU time"):
                future.result()


def test_threads_get_their_own_renders_of_any_length():
    template = Template(ECHO, "t", {})
    texts = [f"{n} é\n" * 10 ** (n % 6) for n in range(24)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda text: template.render([{"content": text}], {}), texts)) == texts


def test_a_refusal_leaves_the_template_usable_and_its_process_ends_with_it():
    before = set(psutil.Process().children())
    template = Template("{{ raise_exception('no') if not messages else 'yes' }}", "t", {})
    (child,) = set(psutil.Process().children()) - before
    with pytest.raises(Refused, match="no"):
        template.render([], {})
    assert template.render([{}], {}) == "yes"
    del template
    assert not child.is_running()
