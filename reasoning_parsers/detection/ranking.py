"""Chooses parser names for a chat template, by which grammars read back what it writes. See docs/detect.md."""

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
from ..grammar.pairs import Pair
from ..message import Message
from .probes import ANSWER, AT_END, Observed, Probe, Template, observe, search
from .sandbox import TemplateError

_RUNNERS_UP = 3
_lock = threading.Lock()  # so that a burst of first requests detects once


@dataclass(frozen=True)
class Detection:
    """Parser names, or None for a half that nothing shows. The runners-up fit too, and the best is first."""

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
    """The parser names for a tokenizer, or for the text of a chat template."""
    return _detected(tokenizer_or_template)[0]


def grammar_of(tokenizer: Any, kind: registry.Kind) -> Grammar | None:
    """What the name `auto` stands for."""
    detection, grammars = _detected(tokenizer)
    if not grammars:
        fault = f"the parser 'auto' detects neither reasoning nor tool calls ({'; '.join(detection.reasons)})"
        raise InvalidRequestError(f"{fault}. Name the parser.", "tokenizer")
    return grammars.get(kind)


def _detected(source: Any) -> tuple[Detection, dict[str, Grammar]]:
    with _lock:
        return _detect(Template.of(source))


@functools.lru_cache(maxsize=32)
def _detect(template: Template) -> tuple[Detection, dict[str, Grammar]]:
    grammars = list(map(registry.built_in, built_in_files()))
    try:
        seen = observe(template, grammars)
    except TemplateError as error:
        return Detection(reasons=(str(error),)), {}
    tools = _ranked(_tool_fit(seen, grammar) for grammar in grammars if grammar.tool_names)
    tool = tools[0].grammar if tools else None
    thoughts = _ranked(_reasoning_fit(seen, grammar, tool) for grammar in grammars if grammar.reasoning_names)
    reasons = (
        _reason("reasoning", thoughts, any(probe.message.reasoning for probe in seen.probes)),
        _reason("tool calls", tools, any(probe.message.tool_calls for probe in seen.probes)),
        *(f"the template fails on {title}: {error}" for title, error in seen.unwritten.items() if error),
    )
    reasoning, *other_thoughts = [fit.name for fit in thoughts[: 1 + _RUNNERS_UP]] or [""]
    calls, *other_tools = [fit.name for fit in tools[: 1 + _RUNNERS_UP]] or [""]
    detection = Detection(reasoning or None, calls or None, reasons, tuple(other_thoughts), tuple(other_tools))
    return detection, {kind: fits[0].grammar for kind, fits in (("reasoning", thoughts), ("tool", tools)) if fits}


def _ranked(fits: Iterator[_Fit | None]) -> list[_Fit]:
    """Where the evidence is even, the grammar that most names stand for is the likeliest."""
    found = sorted(filter(None, fits), key=lambda fit: -len(fit.grammar.reasoning_names + fit.grammar.tool_names))
    return sorted(found, key=lambda fit: fit.score, reverse=True)


def _reason(half: str, fits: list[_Fit], is_written: bool) -> str:
    if not fits:
        return f"{half}: " + ("no grammar reads what the template writes" if is_written else "the template shows none")
    ties = [fit.name for fit in fits[1:] if fit.score == fits[0].score]
    return f"{half}: {fits[0].name} {', '.join(fits[0].evidence)}" + f". As good: {', '.join(ties)}" * bool(ties)


def _may_occur(expr: Expr | None, text: str) -> bool:
    """Whether the text has the literals that the expression needs. That spares compiling most grammars."""
    if isinstance(expr, Text):
        return expr.text.strip() in text
    if isinstance(expr, Record):
        return any(f'"{key}"' in text for keys in expr.keys for key in keys)
    if isinstance(expr, Repeat):
        return expr.optional or _may_occur(expr.items[0], text)
    return expr is not None and (any if isinstance(expr, Choice) else all)(_may_occur(e, text) for e in expr.children)


def _frame(seen: Observed, pair: Pair, own: Grammar, probes: list[Probe]) -> tuple[bool, bool, int]:
    """Whether the grammar itself knows the header and the end token, and how many probes it lays out exactly."""
    format, exact = format_of(own, {}), 0
    header = any(search(format.header, probe.prompt + probe.output) for probe in seen.probes[:1])
    end = any(search(format.end, probe.output) for probe in seen.probes)
    for probe in probes:
        with contextlib.suppress(InvalidRequestError):
            exact += probe.parser(pair).render(probe.message).strip() in probe.text(pair)
    return header, end, exact


def _said(*claims: tuple[object, str]) -> list[str]:
    return [claim for holds, claim in claims if holds]


def _tool_fit(seen: Observed, grammar: Grammar) -> _Fit | None:
    probes = [probe for probe in seen.probes if probe.message.tool_calls and not probe.message.reasoning]
    calls = format_of(grammar, {}).calls
    if not calls or not _may_occur(calls, "".join(probe.output for probe in probes) or seen.prompts[0][1]):
        return None
    pair = Pair(None, grammar)
    reads = [(probe, probe.read(pair)) for probe in probes]
    right = [probe for probe, read in reads if "calls" not in probe.differences(read)]
    if probes and (probes[0] not in right or _has_unknown_opener(seen, probes[0].text(pair), reads[0][1])):
        return None
    if not probes and (must_come_first(calls) or not seen.teaches(pair)):
        return None
    header, end, exact = _frame(seen, pair, grammar, right)
    evidence = _said(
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
    format = format_of(grammar, {})
    shown = "".join([*(p.prompt + p.output for p in seen.probes), *(p[-200:] for _, p in seen.prompts), *seen.dropped])
    markers = [edge for block in (*format.thoughts, *format.answers) for edge in (block.opener, block.closer)]
    if not any(_may_occur(marker, shown) for marker in markers):
        return None
    try:
        pair = Pair(grammar, tool)
    except GrammarError:
        return None
    reads = [(probe, probe.read(pair)) for probe in seen.probes if tool or not probe.message.tool_calls]
    thoughts = [(probe, read) for probe, read in reads if probe.message.reasoning]
    if thoughts and "reasoning" in thoughts[0][0].differences(thoughts[0][1]):
        return None
    starts = list(seen.starts(pair))
    leads = [probe.prompt + probe.output.partition(ANSWER)[0] for probe in seen.probes if probe.message.content]
    closers = {written(block.closer).strip() for block in format.thoughts if block.closer}
    evidence = _said(
        (thoughts, "reads the reasoning back"),
        (any(start.opens is not None for start in starts), "has the marker that ends the generation prompt"),
        (closers & seen.dropped.keys(), "has the block that history drops"),
        (
            any(search(marker, lead, AT_END) for marker in markers for lead in leads[:1]),
            "has the marker before an answer",
        ),
    )
    if not evidence:
        return None
    right = [probe for probe, read in reads if not probe.differences(read)]
    header, end, exact = _frame(seen, pair, grammar, [probe for probe, _ in thoughts])
    exact += any(seen.prompts[0][1].endswith(written(block.opener)) for block in format.thoughts)
    tool_calls = tool and format_of(tool, {}).calls
    kin = bool(format.calls and tool_calls and written(format.calls) == written(tool_calls))
    agreed = sum(start.assumed == bool(start.opens) for start in starts)
    evidence += _said(
        (header, "knows the header"),
        (end, "knows the end token"),
        (True, f"starts as the prompt does under {agreed} of {len(starts)} settings"),
        (exact, "has the exact layout"),
        (kin, "comes with these calls"),
    )
    # No probe can show that a model's text should be rewritten.
    rewrites = bool(format.newline or format.markup or format.unsplit or format.fallback)
    unread = sum(len(str(got)) for probe, read in reads for _, got in probe.differences(read).values())
    score = len(right), -unread, header, not rewrites, agreed, end, exact, kin
    return _Fit(score, grammar.reasoning_names[0], grammar, evidence)
