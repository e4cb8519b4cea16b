"""What `reasoning-parsers check` finds out about a grammar."""

from __future__ import annotations

import functools
import json
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from .. import testing
from . import corpus

# isort: split
import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir

from ..detection.probes import Observed, Template, observe, search
from ..detection.ranking import detect
from ..detection.sandbox import TemplateError
from ..engine.tokens.vocabulary import Vocabulary
from ..errors import InvalidRequestError
from ..grammar.expressions import Expr, Splice, Text, written
from ..grammar.format import Format
from ..grammar.literals import is_punctuation
from ..grammar.pairs import Pair
from ..parser import Parser, request_format


class Finding(NamedTuple):
    """One line of the report, and the lines that stand indented under it."""

    status: Literal["ok", "FAIL", "note"]
    subject: str
    details: Sequence[str] = ()


def _judged(subject: str, faults: Sequence[str]) -> Finding:
    return Finding("FAIL" if faults else "ok", subject, faults)


def properties(pair: Pair, examples: int) -> Iterator[Finding]:
    make = functools.partial(Parser, pair)

    def keeps_promises(output: testing.Output) -> None:
        new_parser = functools.partial(make, tools=output.tools)
        if output.message:
            testing.assert_round_trip(new_parser(), output.message)
        if output.meant:
            testing.assert_calls_meant(new_parser, output.chunks, output.meant)
        testing.assert_promises(new_parser, output.chunks)

    settings = hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    kinds = {
        "well-formed output": testing.outputs,
        "cut-off output": testing.truncated,
        "damaged output": testing.damaged,
    }
    if request_format(make()).start().reads_calls:
        kinds["calls with one slip"] = testing.slipped
    for kind, strategy in kinds.items():
        faults = []
        with tempfile.TemporaryDirectory() as folder:
            set_hypothesis_home_dir(folder)  # else it leaves a cache in the working directory
            try:
                settings(hypothesis.given(strategy(make))(keeps_promises))()
            except (AssertionError, InvalidRequestError) as error:  # raised for the smallest example
                faults = str(error).split("\n")
            finally:
                set_hypothesis_home_dir(None)
        yield _judged(f"properties: {kind}", faults)


def against_corpus(pair: Pair, path: str | None) -> Iterator[Finding]:
    grammar = pair.reasoning or pair.tool
    if path is None or grammar is None:
        yield Finding("note", "corpus: there is none. Put a .corpus file beside the grammar, or pass --corpus.")
        return
    try:
        cases = sorted(corpus.read_corpus(path), key=lambda case: len(case.output))
    except corpus.CorpusError as error:
        raise InvalidRequestError(str(error)) from None
    failed = [(case, faults) for case in cases if (faults := list(corpus.faults(case, grammar)))]
    for case, faults in failed:
        yield Finding("FAIL", f"corpus: {path}:{case.line}: {case.title}", [f"output: {case.output!r}", *faults])
    if not failed:
        yield Finding("ok", f"corpus: {len(cases)} of {len(cases)} cases")


def against_template(pair: Pair, template: Template) -> Iterator[Finding]:
    try:
        seen = observe(template, list(filter(None, (pair.reasoning, pair.tool))))
    except TemplateError as error:
        yield Finding("FAIL", "template", [str(error)])
        return
    for probe in seen.probes:
        differences = probe.differences(probe.read(pair)).items()
        faults = [f"{part}: expected {given!r}, got {got!r}" for part, (given, got) in differences]
        yield _judged(f"template: {probe.title}", faults and [f"output: {probe.text(pair)!r}", *faults])
    for title, cause in seen.unwritten.items():
        yield Finding(
            "note" if seen.probes else "FAIL", f"template: not tested on {title}: {cause or 'it is not written'}"
        )
    if pair.tool and not any(probe.message.tool_calls for probe in seen.probes):
        if seen.teaches(pair):
            yield Finding("ok", "template: the prompt teaches this form of call")
        elif other := detect(template).tool_parser:
            yield Finding("FAIL", f"template: the prompt teaches another form of call, that of {other}")
    yield _judged("template: where a turn starts", [*_header_faults(seen, pair), *_start_faults(seen, pair)])


def _header_faults(seen: Observed, pair: Pair) -> Iterator[str]:
    format, prompt = pair.format({}), seen.prompt_ends[0][1]
    if format.header and not search(format.header, prompt + "".join(probe.output for probe in seen.probes[:1])):
        yield f"the prompt ends in {prompt!r}, which does not hold the grammar's header"
    for end, kwargs in {end: kwargs for kwargs, end in reversed(seen.prompt_ends)}.items():
        start = request_format(Parser(pair, prompt=end, chat_template_kwargs=kwargs)).start()
        if start.has_content and not format.unsplit:
            setting = f"under {json.dumps(kwargs)} " if kwargs else ""
            yield f"{setting}the prompt ends in {end!r}: what follows its header is read as content"


def _start_faults(seen: Observed, pair: Pair) -> Iterator[str]:
    default, *others = seen.starts(pair)
    if default.opens is None and default.assumed and any(closer not in lead for closer, lead in seen.dropped.items()):
        yield "the prompt does not open reasoning, and an answer needs no block: write %starts outside"
    if default.opens is not None and default.opens != default.assumed:
        yield f"the prompt {'opens' if default.opens else 'closes'} reasoning: write %starts " + _SIDES[default.opens]
    for start in others:
        if start.opens not in (None, default.opens, start.assumed):
            yield f"under {json.dumps(start.kwargs)} a turn starts {_SIDES[bool(start.opens)]} reasoning: see %switch"


_SIDES = {True: "inside", False: "outside"}


def _markers(expr: Expr) -> Iterator[str]:
    if isinstance(expr, Text | Splice):
        yield written(expr).strip()
    else:
        yield from (marker for child in expr.children for marker in _markers(child))


def _inner_markers(format: Format) -> list[str]:
    """The markers inside a turn that are long enough to be tokens of their own."""
    inner = (expr for expr in format.expressions() if expr not in (format.header, format.end))
    found = dict.fromkeys([*(marker for expr in inner for marker in _markers(expr)), format.notation.quote])
    return [marker for marker in found if not is_punctuation(marker)]


def against_tokens(pair: Pair, tokenizer: Any) -> Iterator[Finding]:
    vocabulary = Vocabulary.of(tokenizer)
    markers = _inner_markers(request_format(Parser(pair, tokenizer)).as_tokenized().format.canonical)
    plain = [repr(marker) for marker in markers if marker not in vocabulary.added.values()]
    special = [vocabulary.added[n] for n in vocabulary.special]
    vanishing = [repr(marker) for marker in markers if any(token in marker for token in special)]
    if plain:
        yield Finding("note", "tokens: these markers are not one added token", plain)
    if vanishing:
        yield Finding("note", "tokens: these markers need skip_special_tokens=False", vanishing)
    if not plain and not vanishing:
        yield Finding("ok", "tokens: each marker is one, and skip_special_tokens keeps it")
