"""pyproject.toml declares what is imported, and a plain install brings nothing that only tests need."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OURS = {"gputop", "gputop_exporter", "tests", "tools"}


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported_by(*folders):
    modules = set()
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    distributions = packages_distributions()
    return {canonical(distributions[module][0]) for module in modules - OURS - sys.stdlib_module_names}


def test_the_dependencies_are_exactly_what_the_product_imports():
    imported = imported_by("gputop", "exporter/gputop_exporter") | {"sniffio"}  # httpcore imports that.
    assert imported == set(map(canonical, PROJECT["dependencies"]))


def test_what_tests_and_tools_import_is_declared():
    declared = map(canonical, (*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"]))
    assert imported_by("tests", "tools") - set(declared) == set()
