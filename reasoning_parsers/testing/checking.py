"""What `reasoning-parsers check` finds out about a grammar."""

from __future__ import annotations

import difflib
import functools
import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from .. import testing
from . import corpus

# isort: split
import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir

from ..detection.observation import Hints, observe
from ..detection.pieces import TAG
from ..detection.probes import Observed, search
from ..detection.ranking import candidates, detect
from ..detection.sandbox import TemplateError
from ..detection.template import Template
from ..engine.tokens.vocabulary import Vocabulary
from ..errors import InvalidRequestError
from ..grammar.expressions import Expr, Splice, Text, written
from ..grammar.format import Format
from ..grammar.literals import all_literals, is_punctuation, opening_markers
from ..grammar.pairs import Pair
from ..parser import Parser, request_format

_ONLY_OUTPUTS = "only real outputs can show that it is right: keep some in the corpus"
_NEARLY_THE_SAME = 0.8  # by difflib's ratio, which is 0.86 for `<thnik>` and `<think>`
_SIDES = {True: "inside", False: "outside"}


class Finding(NamedTuple):
    """One line of the report, and the lines that stand indented under it."""

    status: Literal["ok", "FAIL", "warn", "note"]
    subject: str
    details: Sequence[str] = ()


def _judged(subject: str, faults: Sequence[str]) -> Finding:
    return Finding("FAIL" if faults else "ok", subject, faults)


def properties(pair: Pair, examples: int) -> Iterator[Finding]:
    """Whether the `pair` keeps the promises on so many `examples` of each kind of output, drawn from its grammar."""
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
    if pair.tool and pair.format({}).calls:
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
    """Whether the `pair` gives what the corpus at `path` expects. The shortest failing case comes first."""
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


def against_template(pair: Pair, template: Template, tokenizer: Any = None) -> Iterator[Finding]:
    """Whether the `pair` reads what the `template` writes. A marker that it never writes may be in the `tokenizer`."""
    try:
        seen = observe(template, Hints.of(list(filter(None, (pair.reasoning, pair.tool)))))
    except TemplateError as error:
        yield Finding("FAIL", "template", [str(error)])
        return
    yield from (Finding("note", f"template: {remark}") for remark in seen.remarks)
    yield from _against_probes(seen, pair, template)
    faults = [*_header_faults(seen, pair), *_start_faults(seen, pair), *_closer_faults(seen, pair)]
    yield _judged("template: where a turn starts", faults)
    # The markers that no probe has shown must at least stand somewhere in the template, or be tokens.
    source = "\n".join([template.text, *seen.instructions])
    tokens = Vocabulary.of(tokenizer).added.values() if tokenizer else ()
    if not any(probe.message.reasoning for probe in seen.probes):
        yield from _reasoning_in_source(pair, source, tokens)
    if pair.tool and not any(probe.message.tool_calls for probe in seen.probes):
        yield from _calls_in_source(pair, source, tokens)


def _against_probes(seen: Observed, pair: Pair, template: Template) -> Iterator[Finding]:
    has_calls = any(probe.message.tool_calls for probe in seen.probes)
    is_taught = pair.tool and (seen.calls_are_bare or not has_calls) and seen.teaches(pair, with_marker=has_calls)
    for probe in seen.probes:
        if is_taught and probe.message.tool_calls:
            yield Finding("note", f"template: not tested on {probe.title}: history drops the marker of a call")
            continue
        differences = probe.differences(probe.read(pair)).items()
        faults = [f"{part}: expected {given!r}, got {got!r}" for part, (given, got) in differences]
        yield _judged(f"template: {probe.title}", faults and [f"output: {probe.text(pair)!r}", *faults])
    for title, cause in seen.unwritten.items():
        yield Finding(
            "note" if seen.probes else "FAIL", f"template: not tested on {title}: {cause or 'it is not written'}"
        )
    if is_taught:
        yield Finding("ok", "template: the prompt teaches this form of call")
    elif pair.tool and not has_calls and (other := detect(template).tool_parser):
        yield Finding("FAIL", f"template: the prompt teaches another form of call, that of {other}")


def _reasoning_in_source(pair: Pair, source: str, tokens: Collection[str]) -> Iterator[Finding]:
    format = pair.format({}).canonical
    if not format.thoughts:
        return
    shown, block = "\n".join([source, *tokens]), format.thoughts[0]
    edges = [edge for edge in (block.opener, block.closer) if edge]
    missing = [written(edge).strip() for edge in edges if not search(edge, shown)]
    if not missing:
        yield Finding("ok", "template: it or the tokenizer has the markers of reasoning")
        return
    own = all_literals(format.expressions())
    tags = [tag for tag in dict.fromkeys(TAG.findall(shown)) if not any(tag in literal for literal in own)]
    known = [closer for closer in Hints.of(candidates()).openers if closer in tags and closer in source]
    for marker in missing:
        # A model may write a marker that no template has. It is a mistake only if another stands in its place.
        near = difflib.get_close_matches(marker, tags, n=1, cutoff=_NEARLY_THE_SAME)
        if others := near or known:
            yield Finding("FAIL", _nowhere(marker, tokens), [f"it has {others[0]!r}, which the grammar lacks"])
        else:
            yield Finding("warn", _nowhere(marker, tokens), [_ONLY_OUTPUTS])


def _calls_in_source(pair: Pair, source: str, tokens: Collection[str]) -> Iterator[Finding]:
    calls = pair.format({}).canonical.calls
    openers = sorted(opener for opener in (opening_markers(calls) if calls else ()) if not is_punctuation(opener))
    if openers and not any(opener in text for opener in openers for text in (source, *tokens)):
        yield Finding("warn", _nowhere(openers[0], tokens), [_ONLY_OUTPUTS])


def _nowhere(marker: str, tokens: Collection[str]) -> str:
    return f"template: the marker {marker!r} is nowhere in it" + (" or in the tokenizer" if tokens else "")


def _closer_faults(seen: Observed, pair: Pair) -> Iterator[str]:
    """A prompt that switches reasoning off writes an empty block, and so shows the closer."""
    for _, end, start in seen.starts_after_prompts(pair):
        opener = search(start.thought.opener, start.prompt_tail or "") if start.thought else None
        if opener and TAG.fullmatch(rest := opener.string[opener.end() :].strip()):
            yield f"the prompt ends in {end!r}: {rest!r} follows the opener of reasoning, and is not its closer"


def _header_faults(seen: Observed, pair: Pair) -> Iterator[str]:
    format, prompt = pair.format({}), seen.prompt_ends[0][1]
    if format.header and not search(format.header, prompt + "".join(probe.output for probe in seen.probes[:1])):
        yield f"the prompt ends in {prompt!r}, which does not hold the grammar's header"
    for kwargs, end in () if format.unsplit else seen.prompts_with_content(pair):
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
    """Notes on the markers of the `pair` that are not one token of the `tokenizer`, or that are special tokens."""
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
