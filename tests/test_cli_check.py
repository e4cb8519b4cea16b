"""`check` without a chat template. tests/extras/test_detect.py has the rest."""

import subprocess
import sys

import pytest
from otter import CORPUS, FAULTS, GRAMMAR, run, saved, seeded

import reasoning_parsers
from reasoning_parsers import InvalidRequestError, Parser


def check(tmp_path, grammar=GRAMMAR, corpus=CORPUS, status=0):
    saved(tmp_path / "otter.corpus", corpus)
    return run("check", saved(tmp_path / "otter.grammar", grammar), "--examples", 5, status=status).output


def test_the_right_grammar_passes_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = check(tmp_path, corpus="\ufeff" + CORPUS.replace("\n", "\r\n")).splitlines()
    assert lines[0] == "ok    corpus: 2 of 2 cases"
    assert [line[:16] for line in lines[1:]] == ["ok    properties"] * 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["otter.corpus", "otter.grammar"]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_corpus_catches(tmp_path, fault):
    assert "otter.corpus:1: Reasoning, then a call" in check(tmp_path, seeded(fault), status=1)


def test_the_corpus_catches_a_missing_newline_rule(tmp_path):
    corpus = '=== Spelled\n---\na<br>b</ponder>\n---\nreasoning: "a\\nb"\n'
    assert "got 'a<br>b'" in check(tmp_path, corpus=corpus, status=1)
    assert "FAIL" not in check(tmp_path, GRAMMAR + 'newline = "<br>"\n', corpus)


def test_a_broken_promise_is_shown_on_the_smallest_example(monkeypatch):
    parse_delta = Parser.parse_delta
    monkeypatch.setattr(Parser, "parse_delta", lambda self, text: parse_delta(self, text.replace("a", "")))
    lines = run("check", "kimi", "--examples", 20, status=1).stdout.splitlines()
    at = lines.index("FAIL  properties: well-formed output")
    assert [line.strip() for line in lines[at + 1 : at + 3]] == ["the stream differs from the whole", "deltas: ['a']"]


@pytest.mark.slow
def test_a_parser_that_loses_calls_fails_on_slips(monkeypatch):
    message = Parser.message.fget
    monkeypatch.setattr(Parser, "message", property(lambda self: message(self).model_copy(update={"tool_calls": []})))
    lines = run("check", "hermes", "--examples", 20, status=1).stdout.splitlines()
    assert "FAIL  properties: calls with one slip" in lines


def test_text_from_a_corpus_cannot_drive_the_terminal(tmp_path):
    output = check(tmp_path, corpus="=== \x1b[2J\n---\n\x1b[31m\u202e\n---\n", status=1)
    assert "\\u001b[2J" in output
    assert not {"\x1b", "\u202e"} & set(output)


def test_bad_files_are_named(tmp_path):
    assert "otter.grammar:1:1: unused rule" in check(tmp_path, 'x = "a"\n' + GRAMMAR, status=1)
    assert "otter.corpus:1: a case begins" in check(tmp_path, corpus="oops", status=1)
    assert "none.corpus: cannot read" in run("check", "hermes", "--corpus", "none.corpus", status=1).output
    assert "cannot read 'none.jinja'" in run("detect", "none.jinja", status=1).output


def test_slips_are_tried_in_a_format_that_needs_its_tools():
    assert "ok    properties: calls with one slip" in run("check", "cline_xml", "--examples", 5).output


def test_variables_with_no_template_are_refused():
    assert "needs --model" in run("check", "kimi", "--chat-template-kwargs", '{"a": 1}', status=2).output


def test_a_model_or_a_config_that_has_no_template_is_named(tmp_path):
    assert "no such folder" in run("check", "kimi", "--model", tmp_path / "absent", status=1).output
    config = saved(tmp_path / "tokenizer_config.json", "{}")
    assert "chat_template.jinja beside" in run("check", "kimi", "--chat-template", config, status=1).output


def test_a_missing_extra_gets_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    output = run("detect", saved(tmp_path / "a.jinja", "{{ 'only here' }}"), status=1).output
    assert 'pip install ".[transformers]"' in output


def test_auto_says_what_it_lacks():
    with pytest.raises(InvalidRequestError, match="needs the model's tokenizer"):
        Parser("auto")
    with pytest.raises(InvalidRequestError, match=r"neither reasoning nor tool calls \(there is no chat template"):
        Parser("auto", object())
    with pytest.raises(TypeError, match="tokenizer or the text"):
        reasoning_parsers.detect(None)


def test_detection_is_imported_only_when_it_is_asked_for():
    code = "import sys, reasoning_parsers.cli; assert 'reasoning_parsers.detection' not in sys.modules"
    subprocess.run([sys.executable, "-c", code + "; assert callable(reasoning_parsers.detect)"], check=True)
