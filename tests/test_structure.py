"""The rules of docs/architecture.md, held against the source."""

import ast
import graphlib
import sys
from collections import defaultdict

import pytest

from helpers import ROOT, run

PACKAGES = ROOT / "app/oodgate", ROOT / "detectors/oodgate_detectors"
MODULES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in package.rglob("*.py")
}


def imports_of(module):
    """Wherever in the file they stand, so that one inside a function or only for typing counts too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in MODULES else node.module


@pytest.mark.parametrize("depth", [2, 3, 4], ids=["folders", "sub-folders", "files"])
def test_imports_run_one_way(depth):
    graph = defaultdict(set)
    for module in MODULES:
        for imported in imports_of(module):
            source, target = (tuple(name.split(".")[:depth]) for name in (module, imported))
            if source != target and (depth > 2 or source[0] == "oodgate"):
                graph[source].add(target)
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 10  # raises at a cycle, naming it


def test_a_runtime_knows_nothing_of_detectors_or_decoders():
    imported = {name for module in MODULES if ".engine.runtimes." in module for name in imports_of(module)}
    assert [name for name in imported if "detectors" in name or "jpeg" in name or "decoders" in name] == []


def test_the_supervisor_fronts_and_decoders_import_no_torch():
    modules = "oodgate.cli, oodgate.service.supervisor, oodgate.api.process, oodgate.imaging.worker"
    assert run(sys.executable, "-c", f"import sys, {modules}; print('torch' in sys.modules)").stdout == "False\n"
