"""Every built-in grammar against its corpus, and the corpus format itself."""

import re
import statistics
from pathlib import Path

import pytest

from reasoning_parsers import Grammar, Parser, registry
from reasoning_parsers.grammar.files import built_in_files
from reasoning_parsers.testing.corpus import CorpusError, faults, read_corpus

CORPORA = sorted((Path(__file__).parent / "corpus").glob("*.corpus"))
CASES = [pytest.param(path.stem, case, id=f"{path.stem}:{case.line}") for path in CORPORA for case in read_corpus(path)]

GRAMMAR = Grammar('thought = "<t>" REASONING "</t>"\ncall = "<call>" NAME "#" ID "#" ARGS "</call>"')
CORPUS = """\
# A comment.
=== All of it
tools: {"f": {"n": "integer"}}
---
<t>R</t>C

D<call>f#7#{"n": 1}</call>
---
reasoning: "R"
content: "C\\n\\nD"
call: f {"n": 1}
id: "7"
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "mine.corpus"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_corpus(path)

    return read


@pytest.mark.parametrize(("family", "case"), CASES)
def test_case(family, case):
    assert list(faults(case, registry.built_in(family))) == [], case.title


def test_each_grammar_with_names_has_a_corpus():
    grammars = map(registry.built_in, built_in_files())
    assert {path.stem for path in CORPORA} == {g.name for g in grammars if g.reasoning_names or g.tool_names}


def test_grammars_are_short():
    files = [path.read_text(encoding="utf-8").splitlines() for path in built_in_files().values()]
    lengths = [sum(not re.match(r"\s*(#|$)", line) for line in lines) for lines in files]
    assert statistics.median(lengths) <= 10
    assert max(lengths) <= 30
    assert [line for lines in files for line in lines if len(line) > 120] == []


def test_a_case_is_read_and_passes(read):
    (case,) = read(CORPUS)
    assert (case.title, case.line, case.output) == ("All of it", 2, '<t>R</t>C\n\nD<call>f#7#{"n": 1}</call>')
    assert list(faults(case, GRAMMAR)) == []


def test_bom_and_crlf_change_nothing(read):
    assert read("\ufeff" + CORPUS.replace("\n", "\r\n")) == read(CORPUS)


def test_longer_rules_hold_an_output_that_looks_like_a_corpus(read):
    (case,) = read("=== Rules\n----\n=== a\n---\n# b\n\n----\n")
    assert case.output == "=== a\n---\n# b\n"


@pytest.mark.parametrize(
    ("right", "wrong", "fault"),
    [
        ('reasoning: "R"', 'reasoning: "R "', "reasoning: expected 'R ', got 'R'"),
        ('content: "C\\n\\nD"', "", "content: expected ''"),
        ('call: f {"n": 1}', 'call: f {"n": 1.0}', "calls: "),
        ('call: f {"n": 1}', 'call: f {"n": true}', "calls: "),
        ('call: f {"n": 1}', 'incomplete: f "{\\"n\\": 1}"', "calls: "),
        ('id: "7"', 'id: "8"', "ids: "),
        ('tools: {"f"', 'tools: {"g"', "problems: expected [], got ['unknown_tool']"),
        ("tools:", 'tool_parser: "hermez"\ntools:', "unknown tool parser"),
        ('{"n": "integer"}', "1", "the parameters of 'f' must be an object"),
    ],
)
def test_a_wrong_expectation_is_a_fault(read, right, wrong, fault):
    (case,) = read(CORPUS.replace(right, wrong))
    (found,) = faults(case, GRAMMAR)
    assert found.startswith(fault)


def test_a_fault_of_the_stream_alone_is_found(read, monkeypatch):
    stream = Parser.stream
    monkeypatch.setattr(Parser, "stream", lambda self, pieces: [d for d in stream(self, pieces) if not d.reasoning])
    assert list(faults(read(CORPUS)[0], GRAMMAR)) == ["in pieces of 1, reasoning: expected 'R', got ''"]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", ":1: write `=== title`"),
        ('content: "C"', ":1: a case begins with"),
        ("=== a\n", ":1: write `=== title`, then an output"),
        ("=== a\n=== b\n", ":2: .* to begin the output"),
        ("=== a\n\n---\nC\n", ":3: this output does not end"),
        ('=== a\npromt: "p"\n', ":2: write `key: value` with one of .*prompt"),
        ("=== a\nkwargs: []\n", ":2: `kwargs` takes a value of the type dict"),
        ("=== a\n---\nC\n---\ncontent: C", ":5: `content` takes JSON"),
        ("=== a\n---\nC\n---\ncall: {}", ":5: `call` takes a tool's name"),
        ('=== a\n---\nC\n---\ncall: {"n": 1}', ":5: `call` takes a tool's name"),
        ('=== a\n---\nC\n---\nid: "7"', ":5: `id` must follow a call"),
        ("=== é".encode("utf-16"), ": cannot read the corpus: it is not UTF-8"),
    ],
)
def test_a_bad_corpus_is_refused_by_line(read, text, error):
    with pytest.raises(CorpusError, match=rf"mine\.corpus{error}"):
        read(text)


def test_a_missing_corpus_is_named(tmp_path):
    with pytest.raises(CorpusError, match=r"none\.corpus: cannot read the corpus: No such file"):
        read_corpus(tmp_path / "none.corpus")


@pytest.mark.parametrize(("line", "passes"), [("", True), ('problems: ["quoted_call"]', True), ("problems: []", False)])
def test_a_case_that_states_no_problems_allows_a_quoted_call(read, line, passes):
    output = "`<call>f#7#{}</call>` is one."
    (case,) = read(f'=== An example\n---\n{output}\n---\ncontent: "{output}"\n{line}')
    assert (list(faults(case, GRAMMAR)) == []) == passes
