import ast
import re

import loadgen
from tests.support import ROOT

LEVELS = [
    "version errors",
    "files model clock",
    "values hub",
    "plan",
    "workload prompt schedule client engines golden rundir",
    "report sim",
    "run",
    "__init__ cli",
    "__main__",
]
LEVEL_OF = {name: level for level, names in enumerate(LEVELS) for name in names.split()}


def test_imports_point_one_way():
    for path in (ROOT / "loadgen").rglob("*.py"):
        own = path.relative_to(ROOT / "loadgen").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("loadgen"):
                parts = node.module.split(".")
                for other in [parts[1]] if len(parts) > 1 else [alias.name for alias in node.names]:
                    assert other == own or LEVEL_OF[other] < LEVEL_OF[own], f"{path} imports {other}"


def test_the_architecture_page_names_every_package():
    page = (ROOT / "docs/architecture.md").read_text()
    assert [name for name in LEVEL_OF if not name.startswith("__") and name not in page] == []


def test_the_public_names_are_in_the_manual():
    page = (ROOT / "docs/usage.md").read_text()
    assert [name for name in loadgen.__all__ if f"loadgen.{name}" not in page] == []


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page} links to {target}"
