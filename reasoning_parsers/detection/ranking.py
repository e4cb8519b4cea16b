"""Chooses parser names for a chat template, by which grammars read back what it writes. See docs/detect.md.

Each built-in grammar is tried on the probes, as a tool parser first and then as a reasoning parser beside the best tool
parser. A grammar that misreads the simplest probe is out. The rest are ordered by a tuple of evidence: of two that read
every call, the one that knows the template's header wins. Only the built-in grammars take part, so the result depends
on the template alone and is cached.
"""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import registry
from ..errors import GrammarError, InvalidRequestError
from ..grammar.alternatives import must_come_first
from ..grammar.expressions import Choice, Expr, Record, Repeat, Text, written
from ..grammar.files import Grammar, built_in_files, format_of
from ..grammar.format import Format
from ..grammar.pairs import Pair
from ..message import Message
from ..render.renderer import render
from .probes import ANSWER, AT_END, Observed, Probe, ProbedStart, Template, observe, search
from .sandbox import TemplateError

_RUNNERS_UP = 3
_lock = threading.Lock()  # so that a burst of first requests detects once


@dataclass(frozen=True)
class Detection:
    """The parser names that fit a chat template.

    Args:
        reasoning_parser: The name that fits its reasoning best, or None if none fits or it shows no reasoning.
        tool_parser: The same for its tool calls.
        reasons: The evidence for each choice, or why there is none, in words for a person.
        reasoning_runners_up: Other reasoning parsers that fit, the best first.
        tool_runners_up: Other tool parsers that fit, the best first.
    """

    reasoning_parser: str | None = None
    tool_parser: str | None = None
    reasons: tuple[str, ...] = ()
    reasoning_runners_up: tuple[str, ...] = ()
    tool_runners_up: tuple[str, ...] = ()


class _Fit(NamedTuple):
    score: tuple[int, ...]  # the weightiest evidence first
    name: str
    grammar: Grammar
    evidence: list[str]


def detect(tokenizer_or_template: Any) -> Detection:
    """Finds the parser names for a model.

    Args:
        tokenizer_or_template: A tokenizer that has a `chat_template`, or the text of a chat template.

    Raises:
        ImportError: transformers, which renders the template, is not installed.
    """
    return _detected(tokenizer_or_template)[0]


def grammar_of(tokenizer: Any, kind: registry.Kind) -> Grammar | None:
    """What the name `auto` stands for."""
    detection, grammars = _detected(tokenizer)
    if not grammars:
        fault = f"the parser 'auto' detects neither reasoning nor tool calls ({'; '.join(detection.reasons)})"
        raise InvalidRequestError(f"{fault}. Name the parser.", "tokenizer")
    return grammars.get(kind)


def corrections(source: Any, reasoning: Grammar | None, tool: Grammar | None) -> tuple[str | None, str | None]:
    """For each given half that misreads the chat template of `source`, the name that reads it, if there is one."""
    try:
        seen = _observed(Template.of(source))
    except TemplateError:
        return None, None
    tool_misreads = tool is not None and _tool_fit(seen, tool) is None
    reasoning_misreads = reasoning is not None and _reasoning_fit(seen, reasoning, None) is None
    if not (tool_misreads or reasoning_misreads):
        return None, None
    found = detect(source)
    return found.reasoning_parser if reasoning_misreads else None, found.tool_parser if tool_misreads else None


def _detected(source: Any) -> tuple[Detection, dict[str, Grammar]]:
    with _lock:
        return _detect(Template.of(source))


def _candidates() -> list[Grammar]:
    return [grammar for grammar in map(registry.built_in, built_in_files()) if not grammar.named_only]


@functools.lru_cache(maxsize=1)  # a correction asks twice
def _observed(template: Template) -> Observed:
    return observe(template, _candidates())


@functools.lru_cache(maxsize=32)
def _detect(template: Template) -> tuple[Detection, dict[str, Grammar]]:
    grammars = _candidates()
    try:
        seen = _observed(template)
    except TemplateError as error:
        return Detection(reasons=(str(error),)), {}
    tools = _ranked(_tool_fit(seen, grammar) for grammar in grammars if grammar.tool_names)
    tool = tools[0].grammar if tools else None
    thoughts = _ranked(_reasoning_fit(seen, grammar, tool) for grammar in grammars if grammar.reasoning_names)
    reasons = (
        _reason("reasoning", thoughts, is_written=any(probe.message.reasoning for probe in seen.probes)),
        _reason("tool calls", tools, is_written=any(probe.message.tool_calls for probe in seen.probes)),
        *(f"the template fails on {title}: {error}" for title, error in seen.unwritten.items() if error),
    )
    reasoning_parser, reasoning_runners_up = _best_and_runners_up(thoughts)
    tool_parser, tool_runners_up = _best_and_runners_up(tools)
    detection = Detection(reasoning_parser, tool_parser, reasons, reasoning_runners_up, tool_runners_up)
    return detection, {kind: fits[0].grammar for kind, fits in (("reasoning", thoughts), ("tool", tools)) if fits}


def _ranked(fits: Iterator[_Fit | None]) -> list[_Fit]:
    """Where the evidence is even, the grammar that most names stand for is the likeliest."""
    found = sorted(filter(None, fits), key=lambda fit: -len(fit.grammar.reasoning_names + fit.grammar.tool_names))
    return sorted(found, key=lambda fit: fit.score, reverse=True)


def _best_and_runners_up(fits: list[_Fit]) -> tuple[str | None, tuple[str, ...]]:
    if not fits:
        return None, ()
    return fits[0].name, tuple(fit.name for fit in fits[1 : 1 + _RUNNERS_UP])


def _reason(half: str, fits: list[_Fit], *, is_written: bool) -> str:
    if not fits:
        return f"{half}: " + ("no grammar reads what the template writes" if is_written else "the template shows none")
    ties = [fit.name for fit in fits[1:] if fit.score == fits[0].score]
    reason = f"{half}: {fits[0].name} {', '.join(fits[0].evidence)}"
    return f"{reason}. As good: {', '.join(ties)}" if ties else reason


def _may_occur(expr: Expr | None, text: str) -> bool:
    """Whether the text has the literals that the expression needs. That spares compiling most grammars."""
    if isinstance(expr, Text):
        return expr.text.strip() in text
    if isinstance(expr, Record):
        return any(f'"{key}"' in text for keys in expr.keys for key in keys)
    if isinstance(expr, Repeat):
        return expr.optional or _may_occur(expr.items[0], text)
    return expr is not None and (any if isinstance(expr, Choice) else all)(_may_occur(e, text) for e in expr.children)


def _layout_evidence(seen: Observed, pair: Pair, own: Grammar, probes: list[Probe]) -> tuple[bool, bool, int]:
    """Whether the grammar itself knows the header and the end token, and how many probes it lays out exactly."""
    format, exact = format_of(own, {}).canonical, 0
    header = any(search(format.header, probe.prompt + probe.output) for probe in seen.probes[:1])
    end = any(search(format.end, probe.output) for probe in seen.probes)
    for probe in probes:
        with contextlib.suppress(InvalidRequestError):
            if render(probe.request(pair), probe.message).strip() in probe.text(pair):
                exact += 1
    return header, end, exact


def _true_claims(*claims: tuple[object, str]) -> list[str]:
    return [claim for holds, claim in claims if holds]


def _tool_fit(seen: Observed, grammar: Grammar) -> _Fit | None:
    probes = [probe for probe in seen.probes if probe.message.tool_calls and not probe.message.reasoning]
    calls = format_of(grammar, {}).canonical.calls
    if not calls or not _may_occur(calls, "".join(probe.output for probe in probes) or seen.prompts[0][1]):
        return None
    pair = Pair(None, grammar)
    reads = [(probe, probe.read(pair)) for probe in probes]
    right = [probe for probe, read in reads if "calls" not in probe.differences(read)]
    if probes and (probes[0] not in right or _has_unknown_opener(seen, probes[0].text(pair), reads[0][1])):
        return None
    if not probes and (must_come_first(calls) or not seen.teaches(pair)):
        return None
    header, end, exact = _layout_evidence(seen, pair, grammar, right)
    evidence = _true_claims(
        (probes, f"reads the calls of {len(right)} of {len(probes)} probes"),
        (not probes, "has the form of call that the prompt teaches"),
        (header, "knows the header"),
        (end, "knows the end token"),
        (exact, "has the exact layout"),
    )
    unread = sum(len(read.content) for _, read in reads)
    return _Fit((len(right), -unread, header, end, exact), grammar.tool_names[0], grammar, evidence)


def _has_unknown_opener(seen: Observed, text: str, read: Message) -> bool:
    """Whether something is left before the call that does not stand around an answer too."""
    before = text[: next(span.start for span in read.spans if span.kind == "tool_call")]
    answers = "".join(probe.prompt + probe.output for probe in seen.probes if probe.message.content)
    return any(word not in answers for word in re.findall(r"\w+", before) if word in read.content)


def _reasoning_fit(seen: Observed, grammar: Grammar, tool: Grammar | None) -> _Fit | None:
    format = format_of(grammar, {}).canonical
    if not _may_show_a_marker(seen, format):
        return None
    try:
        pair = Pair(grammar, tool)
    except GrammarError:
        return None
    reads = [(probe, probe.read(pair)) for probe in seen.probes if tool or not probe.message.tool_calls]
    thoughts = [probe for probe, _ in reads if probe.message.reasoning]
    if thoughts and "reasoning" in thoughts[0].differences(thoughts[0].read(pair)):
        return None
    starts = list(seen.starts(pair))
    evidence = _signs_of_reasoning(seen, format, thoughts, starts)
    if not evidence:
        return None

    header, end, exact = _layout_evidence(seen, pair, grammar, thoughts)
    if any(seen.prompts[0][1].endswith(written(block.opener)) for block in format.thoughts):
        exact += 1
    same_calls = _has_same_calls(format, tool)
    agreed = sum(start.assumed == bool(start.opens) for start in starts)
    evidence += _true_claims((header, "knows the header"), (end, "knows the end token"))
    evidence.append(f"starts as the prompt does under {agreed} of {len(starts)} settings")
    evidence += _true_claims((exact, "has the exact layout"), (same_calls, "comes with these calls"))
    right, misread = _tally(reads)
    score = right, -misread, header, not _rewrites_text(format), agreed, end, exact, same_calls
    return _Fit(score, grammar.reasoning_names[0], grammar, evidence)


def _block_markers(format: Format) -> list[Expr | None]:
    return [edge for block in (*format.thoughts, *format.answers) for edge in (block.opener, block.closer)]


def _may_show_a_marker(seen: Observed, format: Format) -> bool:
    turns = (probe.prompt + probe.output for probe in seen.probes)
    shown = "".join([*turns, *(prompt[-200:] for _, prompt in seen.prompts), *seen.dropped])
    return any(_may_occur(marker, shown) for marker in _block_markers(format))


def _signs_of_reasoning(seen: Observed, format: Format, thoughts: list[Probe], starts: list[ProbedStart]) -> list[str]:
    """What shows that the model reasons in this format. Without any, the grammar does not fit."""
    leads = [probe.prompt + probe.output.partition(ANSWER)[0] for probe in seen.probes if probe.message.content]
    precedes_answer = leads and any(search(marker, leads[0], AT_END) for marker in _block_markers(format))
    closers = {written(block.closer).strip() for block in format.thoughts if block.closer}
    return _true_claims(
        (thoughts, "reads the reasoning back"),
        (any(start.opens is not None for start in starts), "has the marker that ends the generation prompt"),
        (closers & seen.dropped.keys(), "has the block that history drops"),
        (precedes_answer, "has the marker before an answer"),
    )


def _has_same_calls(format: Format, tool: Grammar | None) -> bool:
    tool_calls = format_of(tool, {}).calls if tool else None
    return bool(format.calls and tool_calls and written(format.calls) == written(tool_calls))


def _rewrites_text(format: Format) -> bool:
    """It counts against a grammar, since no probe can show that a model's text should be rewritten."""
    return bool(format.newline or format.markup or format.unsplit or format.fallback)


def _tally(reads: list[tuple[Probe, Message]]) -> tuple[int, int]:
    """How many probes parse back, and how many characters the wrong parts of the others have."""
    differences = [probe.differences(read) for probe, read in reads]
    return differences.count({}), sum(len(str(got)) for parts in differences for _, got in parts.values())
