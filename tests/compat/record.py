"""Records the installed package as a release. In a clone of that release, run `python tests/compat/record.py`."""

import importlib
import inspect
import json
import pickle
import tarfile
from pathlib import Path

from surface import GRAMMAR, OUTPUT, flags, parameters, parser_names

import reasoning_parsers as rp
from reasoning_parsers.cli import main

ROOT = Path(__file__).parents[2]
MODULES = {  # None stands for all of `__all__`.
    "reasoning_parsers": None,
    "reasoning_parsers.structured_output": None,
    "reasoning_parsers.testing": None,
    "reasoning_parsers.adapters.trtllm": ["ReasoningParserFactory", "register"],
    "reasoning_parsers.adapters.transformers": ["DeltaStreamer", "GateLogitsProcessor"],
}


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("reasoning_parsers")]
    return sorted({name for base in ours for name in vars(base) if not name.startswith(("_", "model_"))})


def api():
    """The parameters of each public name, and of those members of a class that the docs mention."""
    docs = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    for module_name, listed in MODULES.items():
        module = importlib.import_module(module_name)
        for name in listed or module.__all__:
            value = getattr(module, name)
            yield f"{module_name}:{name}", parameters(value)
            for member in members(value) if inspect.isclass(value) else ():
                if member in docs:
                    yield f"{module_name}:{name}.{member}", parameters(getattr(value, member))


def record_values(folder):
    grammar = rp.Grammar(GRAMMAR)  # a built-in's pickle would hold the path that it is installed at
    make = rp.ParserManager.get_parser(grammar, grammar)
    message = make().parse(OUTPUT)
    (folder / "message.json").write_text(message.model_dump_json() + "\n")
    pickled = {
        "values": (make, message, make().parse_delta(OUTPUT)),
        "auto_factory": rp.ParserManager.get_parser("auto", "auto"),
        "hf_factory": rp.ParserManager.get_parser("hf", "hf"),
        "legacy_class": rp.ReasoningParserManager.get_reasoning_parser(grammar),
        "delta_message": rp.DeltaMessage(reasoning="Ask.", content="One moment."),
    }
    for name, value in pickled.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))


def record(folder):
    folder.mkdir()
    surface = {
        "api": dict(api()),
        "flags": {name: sorted(flags(name)) for name in main.commands},
        "names": sorted(parser_names()),
    }
    (folder / "surface.json").write_text(json.dumps(surface) + "\n")
    record_values(folder)
    with tarfile.open(folder / "files.tar.gz", "w:gz") as archive:
        for path in sorted([*ROOT.glob("grammars/*.grammar"), *ROOT.glob("tests/corpus/*.corpus")]):
            archive.add(path, path.relative_to(ROOT))


if __name__ == "__main__":
    record(Path(__file__).parent / "releases" / rp.__version__)
