"""Registering names, and loading plugins by path, by module, by entry point and from the command line."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from toy_tokenizers import essence, streamed

from reasoning_parsers import (
    Grammar,
    GrammarError,
    Parser,
    ParserManager,
    PluginError,
    ReasoningParser,
    plugins,
    registry,
)
from reasoning_parsers import ReasoningParserManager as Manager

ROOT = Path(__file__).parent.parent
CALL = '<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
OUTPUT = f"Easy. FINAL: Four.{CALL}"
EXPECTED = ("Easy.", "Four.", [("f", '{"a": 1}', True)], [])
THOUGHT = 'thought = "<p>" REASONING "</p>"\n'
CLASS = """
from reasoning_parsers import BaseThinkingReasoningParser, ReasoningParserManager
@ReasoningParserManager.register_module({!r})
class Mine(BaseThinkingReasoningParser):
    start_token, end_token = "<p>", "</p>"
"""


@pytest.fixture(autouse=True)
def own_registry(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(plugins, "_loaded", {})
    monkeypatch.syspath_prepend(tmp_path)
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()
    for name in [name for name in sys.modules if name.startswith(("acme", "_reasoning_plugin"))]:
        del sys.modules[name]


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def outside(tmp_path):
    return shutil.copy(ROOT / "examples/plugin/final_answer.py", tmp_path)


def names():
    return {(kind, name) for kind in ("reasoning", "tool") for name in ParserManager.list_registered(kind)}


def reasons(name):
    return essence(ParserManager.get_parser(name)().parse("<p>a</p>b"))[:2] == ("a", "b")


def python(*arguments, data=b"", status=0):
    done = subprocess.run([sys.executable, *map(str, arguments)], input=data, capture_output=True, cwd=ROOT)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def test_a_hand_written_plugin_loads_by_path_and_composes_with_hermes(outside):
    Manager.import_reasoning_parser(outside)
    make = ParserManager.get_parser("final_answer", "hermes")
    assert essence(make().parse(OUTPUT)) == essence(streamed(make(), [(c, ()) for c in OUTPUT])) == EXPECTED
    assert streamed(make(), [(c, ()) for c in "a FIN"]).reasoning == "a FIN"
    with pytest.raises(GrammarError, match="FinalAnswerParser is hand-written"):
        Parser("final_answer")


@pytest.mark.slow
def test_the_command_line_takes_plugins(outside, write):
    flags = ["--reasoning-parser-plugin", outside, "--tool-parser-plugin", write("mine.grammar", "use hermes")]
    parse = ["-m", "reasoning_parsers", "parse", "--reasoning-parser", "final_answer", "--tool-call-parser", "mine"]
    whole = json.loads(python(*parse, *flags, data=OUTPUT.encode()))
    deltas = [json.loads(line) for line in python(*parse, *flags, "--stream", data=OUTPUT.encode()).splitlines()]
    record = json.loads(python(*parse, *flags, "--jsonl", "--jobs", 2, data=json.dumps({"output": OUTPUT}).encode()))
    for parts in ([whole], deltas, [record["parsed"]]):
        assert ["".join(part.get(key, "") for part in parts) for key in ("reasoning", "content")] == ["Easy.", "Four."]
        assert [call["function"]["name"] for part in parts for call in part.get("tool_calls", ())] == ["f"]
    listed = python("-m", "reasoning_parsers", "list", *flags)
    assert re.search(r"(?ms)^final_answer +reasoning +FinalAnswerParser$.*^mine +tool +mine$", listed)
    error = python(*parse, "--reasoning-parser-plugin", "nowhere.py", status=1)
    assert error == "Error: cannot load the plugin nowhere.py: there is no such file or folder\n"


FUSSY = """
    def extract_reasoning(self, model_output, request):
        return None, self.vocab if model_output == "bad" else model_output
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_record_on_which_a_plugin_raises_is_one_bad_line(write, jobs):
    plugin = write("fussy.py", CLASS.format("fussy") + FUSSY)
    records = write("outputs.jsonl", "\n".join(json.dumps({"output": text}) for text in ("a", "bad", "b")))
    flags = ["--reasoning-parser-plugin", plugin, "--reasoning-parser", "fussy", "--jsonl", "--jobs", str(jobs)]
    done = subprocess.run([sys.executable, "-m", "reasoning_parsers", "parse", records, *flags], capture_output=True)
    assert [json.loads(line)["parsed"]["content"] for line in done.stdout.splitlines()] == ["a", "b"]
    assert re.match(r"line 2: .*needs the model's tokenizer \(.*fussy\.py, line 8\)", done.stderr.decode())


@pytest.mark.parametrize(("fault", "hinted"), [("self.vocab", True), ("""int("needs the model's tokenizer")""", False)])
def test_the_hint_to_name_a_model_follows_the_error_and_not_its_words(write, fault, hinted):
    plugin = write("fussy.py", CLASS.format("fussy") + FUSSY.replace("self.vocab", fault))
    flags = ["--reasoning-parser-plugin", plugin, "--reasoning-parser", "fussy"]
    error = python("-m", "reasoning_parsers", "parse", write("output.txt", "bad"), *flags, status=1)
    assert "needs the model's tokenizer" in error
    assert ("--model" in error) == hinted


def test_factories_pickle_into_a_fresh_process(outside, write):
    Manager.import_reasoning_parser(outside)
    grammar = write("mine.grammar", 'use hermes\nthought = "<p>" REASONING "FINAL:"\n%starts inside')
    ParserManager.import_plugin(grammar)
    pairs = [("final_answer", "mine"), ("mine", "hermes"), (grammar, grammar), ("qwen3", "hermes")]
    data = pickle.dumps(([ParserManager.get_parser(*pair) for pair in pairs], Manager.get_reasoning_parser("mine")))
    grammar.unlink()
    code = f"""import pickle, sys
factories, adapter = pickle.load(sys.stdin.buffer)
print([(m.reasoning, len(m.tool_calls)) for m in (make().parse({OUTPUT!r}) for make in factories)])
print(adapter(None).extract_reasoning("aFINAL:b", None))"""
    assert python("-c", code, data=data).splitlines() == [str([("Easy.", 1)] * 3 + [("", 1)]), "('a', 'b')"]


@pytest.mark.parametrize(
    ("text", "added"),
    [
        (THOUGHT, {("reasoning", "mine")}),
        ("\ufeffuse hermes\r\n" + THOUGHT, {("reasoning", "mine"), ("tool", "mine")}),
        ("%reasoning a b\n%tool c\nuse qwen3", {("reasoning", "a"), ("reasoning", "b"), ("tool", "c")}),
        ("%tool c\nuse qwen3", {("tool", "c")}),
    ],
)
def test_a_grammar_file_names_itself(write, text, added):
    before = names()
    ParserManager.import_plugin(write("mine.grammar", text))
    assert names() - before == added


def test_a_folder(write):
    before = names()
    write("all/turns.grammar", 'end = "<end>"')
    write("all/parts.grammar", 'opener = "<p>"')
    write("all/one.grammar", 'use turns, parts\nthought = opener REASONING "</p>"')
    write("all/._one.grammar", "\0")
    ParserManager.import_plugin(write("all/two.py", CLASS.format("two")).parent)
    assert names() - before == {("reasoning", "one"), ("reasoning", "two")}
    assert reasons("one")
    assert reasons("two")


def test_a_package_by_path_pickles(write):
    write("pack/inner.py", CLASS.format("mine"))
    ParserManager.import_plugin(write("pack/__init__.py", "from . import inner").parent)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)().parse('a</p>b').content)"
    assert python("-c", code, data=pickle.dumps(ParserManager.get_parser("mine"))).strip() == "b"


def test_loading_twice_is_harmless(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, grammar = write("acme.py", CLASS.format("mine")), write("other.grammar", THOUGHT)
    for plugin in (path, "./acme.py", "acme.py", "acme", "acme", grammar, "other.grammar", tmp_path):
        Manager.import_reasoning_parser(plugin)
        assert reasons("mine")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.py", CLASS.format("mine") + "1 / 0", r"ZeroDivisionError.*a\.py, line 6"),
        ("a.py", CLASS.format("mine") + "raise SystemExit(3)", "SystemExit"),
        ("a.py", "def (", "SyntaxError.*line 1"),
        ("a.py", "import acme_absent", "No module named 'acme_absent'"),
        ("a.py", CLASS.format(["mine", "Qwen3"]), "'Qwen3' is taken by qwen3.*force=True"),
        ("a.grammar", "thought = (", "not grammar syntax"),
        ("a.grammar", "%reasoning mine\n%tool mine\n" + THOUGHT, "no `call` rule"),
        ("a.grammar", 'end = "<end>"', "states no format"),
        ("a.txt", "", r"ends in \.py or \.grammar"),
    ],
)
def test_a_broken_plugin_is_named_and_changes_nothing(write, name, text, cause):
    before = names()
    for _ in range(2):
        with pytest.raises(PluginError, match=f"(?s)cannot load the plugin .*{name}: .*{cause}"):
            ParserManager.import_plugin(write(name, text))
    assert names() == before


def test_a_missing_plugin_and_a_broken_folder(write, tmp_path):
    before = names()
    write("all/a.grammar", THOUGHT)
    write("all/b.grammar", 'thougt = "<p>" REASONING "</p>"')
    for plugin, cause in [("acme.absent", "No module named"), (tmp_path / "all", "unused rule `thougt`")]:
        with pytest.raises(PluginError, match=cause):
            ParserManager.import_plugin(plugin)
    assert names() == before


def test_a_mended_plugin_registers_its_helpers_again(write):
    write("acme_helper.py", CLASS.format("mine"))
    with pytest.raises(PluginError, match="NameError"):
        ParserManager.import_plugin(write("a.py", "import acme_helper\nbroken"))
    ParserManager.import_plugin(write("a.py", "import acme_helper"))
    assert reasons("mine")


def test_register_module():
    first, second = (type(name, (ReasoningParser,), {}) for name in ("First", "Second"))
    assert Manager.register_module(["a", "b"])(first) is first
    assert Manager.register_module(module=second) is second
    assert [Manager.get_reasoning_parser(name) for name in ("A", "b", "Second")] == [first, first, second]
    for taken in ("a", "deepseek-r1", "hf"):
        with pytest.raises(KeyError, match="is taken"):
            Manager.register_module(["fresh", taken], module=second)
        assert "fresh" not in Manager.list_registered()
        Manager.register_module(taken, True, second)
        assert Manager.get_reasoning_parser(taken) is second
    with pytest.raises(TypeError, match="not a subclass"):
        Manager.register_module("c", module=dict)
    with pytest.raises(PluginError, match="cannot be a parser's name"):
        Manager.register_module("a/b", module=first)


def test_register_grammar_and_force(write):
    before = names()
    ParserManager.register_grammar(Grammar("use hermes\n" + THOUGHT), ["a", "b"], kind="reasoning")
    assert names() - before == {("reasoning", "a"), ("reasoning", "b")}
    assert Parser("a").parse(CALL).tool_calls
    path = write("qwen3.grammar", THOUGHT)
    with pytest.raises(PluginError, match="is taken"):
        ParserManager.import_plugin(path)
    assert not reasons("qwen3")
    ParserManager.import_plugin(path, force=True)
    assert reasons("qwen3")


def test_a_lazy_module(write):
    write("acme.py", CLASS.format("mine"))
    Manager.register_lazy_module("mine", "acme", "Mine")
    Manager.register_lazy_module("gone", "acme", "Gone")
    with pytest.raises(KeyError, match="is taken by acme:Mine"):
        Manager.register_module("mine", module=ReasoningParser)
    assert "mine" in Manager.list_registered()
    assert "acme" not in sys.modules
    assert reasons("mine")
    with pytest.raises(PluginError, match=r"'gone' from acme:Gone.*no attribute"):
        Manager.get_reasoning_parser("gone")


def test_entry_points(write):
    write("acme_class.py", CLASS.format("one"))
    write("acme_module.py", CLASS.format("two"))
    write("acme_imported.py", CLASS.format("imported"))
    path = write("three.grammar", THOUGHT)
    write("acme_data.py", f"import reasoning_parsers as r\nPATH = {str(path)!r}\nCALLS = r.Grammar('use hermes')")
    write("acme_broken.py", "1 / 0")
    write("acme-1.dist-info/METADATA", "Name: acme\nVersion: 1")
    write("rival-1.dist-info/METADATA", "Name: rival\nVersion: 1")
    write("rival-1.dist-info/entry_points.txt", "[reasoning_parsers.reasoning]\nboth = rival:X")
    points = "one = acme_class:Mine\ntwo = acme_module\nthree = acme_data:PATH\nimported = acme_imported\n"
    points += "broken = acme_broken:X\nqwen3 = acme_broken:X\nboth = acme_class:Mine\n"
    points += "[reasoning_parsers.tool]\nfour = acme_data:CALLS"
    write("acme-1.dist-info/entry_points.txt", f"[reasoning_parsers.reasoning]\n{points}")
    assert {("reasoning", "broken"), ("tool", "four")} <= names()
    with pytest.raises(KeyError, match="is taken by acme_module"):
        Manager.register_module("two", module=ReasoningParser)
    __import__("acme_imported")
    for name, cause in [("broken", "acme_broken:X.*ZeroDivisionError"), ("both", "claims the name too")]:
        with pytest.raises(PluginError, match=cause):
            ParserManager.get_parser(name)
    assert all(map(reasons, ["one", "two", "three", "imported"]))
    assert Parser("four").parse(CALL).tool_calls
    assert Parser("qwen3").parse("<think>a").reasoning == "a"


def test_a_built_in_name_scans_no_entry_points():
    Parser("hermes"), Parser("deepseek_r1"), ParserManager.get_parser("qwen3", "hermes")
    Manager.get_reasoning_parser("qwen3")
    assert registry._entry_points.cache_info().misses == 0


def test_threads_see_a_plugin_whole_and_run_it_once(write, monkeypatch):
    gate = type(sys)("acme_gate")
    gate.runs, gate.inside, gate.go = [], threading.Event(), threading.Event()
    monkeypatch.setitem(sys.modules, "acme_gate", gate)
    pause = "import acme_gate as g\ng.runs.append(1)\ng.inside.set()\ng.go.wait(30)"
    path = write("a.py", CLASS.format("mine") + pause)
    with ThreadPoolExecutor(3) as pool:
        loads = [pool.submit(ParserManager.import_plugin, path) for _ in range(3)]
        assert gate.inside.wait(30)
        seen = "mine" in Manager.list_registered()
        ParserManager.register_grammar(Grammar(THOUGHT), "other")
        gate.go.set()
    assert (seen, gate.runs, [load.exception() for load in loads]) == (False, [1], [None] * 3)
    assert reasons("mine")
    assert reasons("other")


def test_the_examples_in_the_docs_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"(?s)```python\n(.*?)```", Path("docs/plugins.md").read_text(encoding="utf-8"))
    for block in blocks:
        exec(block, {"__name__": "docs"})
    assert {"plan", "final_answer", "musing"} <= set(Manager.list_registered())
