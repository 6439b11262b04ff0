import ast
import graphlib
import re
from collections import Counter

import pytest

import loadgen
from tests.support import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in (ROOT / "loadgen").rglob("*.py")
}


def layers():
    """Highest first, from the picture on the architecture page, so that the page cannot fall behind."""
    picture = PAGE.split("```")[1]
    return ["__main__", "__init__", *re.findall(r"^(\w+)/ ", picture, re.MULTILINE)]


def package_of(module):
    return module.partition(".")[2].partition(".")[0] or "__init__"


def imports_of(tree):
    """Every module that is named anywhere in the file, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            named = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in named)


def own_imports(tree):
    return {name for name in imports_of(tree) if name.partition(".")[0] == "loadgen"}


def test_both_forms_of_import_are_seen():
    source = "import loadgen.cli.main\ndef f():\n    from loadgen import plan\n    from loadgen.run import live"
    assert own_imports(ast.parse(source)) == {"loadgen.cli.main", "loadgen.plan", "loadgen.run.live"}


def test_the_architecture_page_draws_each_package_and_says_why_it_is_there():
    assert set(layers()) == set(map(package_of, FILES))
    assert [name for name in layers()[2:] if f"**`{name}`**" not in PAGE] == []


def test_a_package_imports_only_those_below_it():
    depth = {name: number for number, name in enumerate(layers())}
    wrong = [
        f"{module} imports {other}"
        for module, tree in FILES.items()
        for other in own_imports(tree)
        if depth[package_of(other)] < depth[package_of(module)]
    ]
    assert wrong == []


def test_the_workload_imports_from_formats_down_to_sessions():
    depth = {f"loadgen.workload.{name}": n for n, name in enumerate(["formats", "parsing", "sessions"])}

    def depth_of(module):
        return depth.get(".".join(module.split(".")[:3]))

    pairs = [(depth_of(module), depth_of(other)) for module, tree in FILES.items() for other in own_imports(tree)]
    assert {(own, other) for own, other in pairs if None not in (own, other) and own != other} == {
        (0, 1),
        (0, 2),
        (1, 2),
    }


def test_no_files_import_each_other_in_a_cycle():
    graph = {module: own_imports(tree) for module, tree in FILES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize("package", ["load.endpoints", "load.schedule", "simulation.model"])
def test_the_pure_packages_have_no_io_and_no_wall_clock(package):
    trees = [tree for module, tree in FILES.items() if module.startswith(f"loadgen.{package}")]
    named = {name for tree in trees for name in imports_of(tree)}
    assert named and not {name.partition(".")[0] for name in named} & {"asyncio", "socket", "aiohttp", "time"}


def test_no_module_takes_a_name_that_is_kept_for_a_public_function():
    assert not set(map(package_of, FILES)) & set(loadgen.__all__)


def test_every_public_class_has_a_name_of_its_own_and_says_what_it_is():
    nodes = [node for tree in FILES.values() for node in tree.body]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef) and not node.name.startswith("_")]
    assert [name for name, count in Counter(node.name for node in classes).items() if count > 1] == []
    assert [node.name for node in classes if not ast.get_docstring(node)] == []


def test_the_public_names_are_in_the_manual():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in loadgen.__all__ if f"loadgen.{name}" not in page] == []


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
                assert anchor in slugs, f"{page} links to {target}#{anchor}"
