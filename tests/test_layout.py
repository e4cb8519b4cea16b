"""Imports run one way, in the order of the architecture page, and the package loads nothing heavy.

Every import counts, also one inside a function or under `if TYPE_CHECKING`.
"""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import reasoning_parsers

ROOT = Path(__file__).parent.parent
PACKAGE = "reasoning_parsers"
TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("| layer | job |")[1].split("\n\n")[0]
# A layer is a module or a package, by its dotted name inside ours.
LAYERS = [name for cell in re.findall(r"(?m)^\| (.*?) \|", TABLE) for name in re.findall(r"`([\w.]+)`", cell)]
TREES = {
    ".".join(path.relative_to(home).with_suffix("").parts): ast.parse(path.read_bytes())
    for home, folder in ((ROOT / PACKAGE, "."), (ROOT, "adapters"))
    for path in (home / folder).rglob("*.py")
}


def imported_names(module):
    """The absolute name of each thing that a module imports."""
    package = f"{PACKAGE}.{module}".rpartition(".")[0]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def module_of(name):
    """The module of ours that an absolute name is, or is in."""
    parts = name.split(".")[1:]
    for length in range(len(parts), 0, -1):
        for module in ".".join(parts[:length]), ".".join([*parts[:length], "__init__"]):
            if module in TREES:
                return module
    return "__init__"


IMPORTS = {
    module: {module_of(name) for name in imported_names(module) if name.partition(".")[0] == PACKAGE}
    for module in TREES
}


def layer_of(module):
    """The longest name in the table that is the module or a package around it."""
    layers = [layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")]
    assert layers, f"the table of layers in docs/architecture.md has no place for {module}"
    return max(layers, key=len)


def test_the_table_names_each_layer_once():
    assert sorted(LAYERS) == sorted({layer_of(module) for module in TREES})


def test_a_module_imports_nothing_from_a_later_layer():
    rank = {module: LAYERS.index(layer_of(module)) for module in TREES}
    imports = [(module, used) for module in TREES for used in sorted(IMPORTS[module])]
    assert len(imports) > len(TREES)
    assert [(module, used) for module, used in imports if rank[used] > rank[module]] == []


def test_imports_form_no_cycle():
    try:
        TopologicalSorter(IMPORTS).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)


def test_no_two_classes_of_the_core_share_a_name():
    homes = defaultdict(list)
    for module, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and not module.startswith("adapters."):
                homes[node.name.lstrip("_")].append(module)
    assert homes["Parser"] == ["parser"]
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_only_the_dsl_imports_lark():
    users = [module for module in TREES if any(re.match(r"lark\b", name) for name in imported_names(module))]
    assert {module.partition(".")[0] for module in users} == {"grammar"}


def test_parsing_loads_no_library_of_an_extra_a_host_or_the_command():
    code = (
        f"import sys, {PACKAGE}.structured_output; {PACKAGE}.Parser('qwen3').parse('a');"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "lark" in loaded
    heavy = {"torch", "transformers", "tokenizers", "numpy", "vllm", "sglang", "click", "rich", "hypothesis"}
    assert not loaded & heavy


def test_the_changelog_opens_with_this_version():
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"(?m)^## (\S+)", changelog)[1] == reasoning_parsers.__version__
