"""Imports run one way, in the order of the architecture page, and the package loads nothing heavy."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGE = "reasoning_parsers"
TABLE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("| layer | job |")[1].split("\n\n")[0]
LAYERS = [name for cell in re.findall(r"(?m)^\| (.*?) \|", TABLE) for name in re.findall(r"`(\w+)", cell)]
FILES = {
    ".".join([PACKAGE, *path.relative_to(home).with_suffix("").parts]): path
    for home, folder in ((ROOT / PACKAGE, "."), (ROOT, "adapters"))
    for path in (home / folder).rglob("*.py")
}


def running_code(node):
    """All but what stands under `if TYPE_CHECKING`."""
    yield node
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if for_types else ast.iter_child_nodes(node):
        yield from running_code(child)


def imports(module):
    for node in running_code(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield next((m for m in (name, f"{name}.__init__", f"{source}.__init__") if m in FILES), source)


IMPORTS = {module: set(imports(module)) for module in FILES}


def rank(module):
    layer = module.split(".")[1]
    return LAYERS.index({"__init__": "cli", "__main__": "cli"}.get(layer, layer))


def test_a_module_imports_nothing_from_a_later_layer():
    inner = [(module, used) for module in FILES for used in IMPORTS[module] if used in FILES]
    assert len(inner) > len(FILES)
    assert [(module, used) for module, used in inner if rank(used) > rank(module)] == []


def test_the_core_has_no_cycle():
    core = {module: IMPORTS[module] for module in FILES if ".adapters." not in module}
    assert set(core) <= set(TopologicalSorter(core).static_order())


def test_only_the_dsl_imports_lark():
    users = {module.split(".")[1] for module in FILES if any(re.match(r"lark\b", used) for used in IMPORTS[module])}
    assert users == {"grammar"}


def test_parsing_loads_no_library_of_an_extra_a_host_or_the_command():
    code = (
        f"import sys, {PACKAGE}.structured_output; {PACKAGE}.Parser('qwen3').parse('a');"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "lark" in loaded
    assert not loaded & {
        "torch",
        "transformers",
        "tokenizers",
        "numpy",
        "vllm",
        "sglang",
        "click",
        "rich",
        "hypothesis",
    }
