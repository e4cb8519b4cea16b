"""Chooses parser names for a chat template, by which grammars read back what it writes. See docs/detect.md.

Each built-in grammar is tried on the probes, as a tool parser first and then as a reasoning parser beside the best tool
parser. A grammar that misreads any probe is out. The rest are ordered by a tuple of evidence: of two that read every
call, the one that knows the template's header wins. Only the built-in grammars take part, so the result depends on the
template alone and is cached.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import registry
from ..errors import GrammarError, InvalidRequestError
from ..grammar.expressions import Expr, written
from ..grammar.files import Grammar, built_in_files, format_of
from ..grammar.format import Format
from ..grammar.pairs import Pair
from ..render.renderer import render
from .observation import Hints, observe
from .pieces import first_marker, pieces
from .probes import ANSWER, AT_END, Observed, Probe, ProbedStart, may_occur, search, tail
from .sandbox import TemplateError
from .template import Template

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


class Fit(NamedTuple):
    """A grammar that reads what was shown, under the name of the half that does."""

    score: tuple[int, ...]  # the weightiest evidence first
    name: str
    grammar: Grammar
    evidence: list[str]


def detect(tokenizer_or_template: Any, chat_template_kwargs: Mapping[str, Any] | None = None) -> Detection:
    """Finds the parser names for a model.

    Args:
        tokenizer_or_template: A tokenizer that has a `chat_template`, the text of a chat template, or the path of a
            `.gguf` file.
        chat_template_kwargs: Variables for the template, as JSON values.

    Raises:
        ImportError: transformers, which renders the template, is not installed, or gguf is needed and is not.
        InvalidRequestError: The GGUF file cannot be read, or the variables are not a JSON object.
    """
    return _detected(Template.of(tokenizer_or_template).given(chat_template_kwargs))[0]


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
    tool_misreads = tool is not None and not (_tool_fit(seen, tool) or _taught_fit(seen, tool))
    reasoning_misreads = reasoning is not None and not _fits_reasoning(seen, reasoning)
    if not (tool_misreads or reasoning_misreads):
        return None, None
    found = detect(source)
    return found.reasoning_parser if reasoning_misreads else None, found.tool_parser if tool_misreads else None


def _detected(source: Any) -> tuple[Detection, dict[str, Grammar]]:
    with _lock:
        return _detect(Template.of(source))


def candidates() -> list[Grammar]:
    """The grammars that may be detected."""
    return [grammar for grammar in map(registry.built_in, built_in_files()) if not grammar.named_only]


@functools.lru_cache(maxsize=1)  # a correction asks twice
def _observed(template: Template) -> Observed:
    return observe(template, Hints.of(candidates()))


@functools.lru_cache(maxsize=32)
def _detect(template: Template) -> tuple[Detection, dict[str, Grammar]]:
    try:
        seen = _observed(template)
    except TemplateError as error:
        return Detection(reasons=(str(error),)), {}
    grammars = candidates()
    tools = ranked(_taught_fit(seen, grammar) for grammar in grammars if grammar.tool_names)
    tools = tools or ranked(_tool_fit(seen, grammar) for grammar in grammars if grammar.tool_names)
    tool = tools[0].grammar if tools else None
    thoughts = list(itertools.islice(_reasoning_fits(seen, grammars, tool), 1 + _RUNNERS_UP))
    reasons = (
        reason("reasoning", thoughts, _why_none(is_written=any(probe.message.reasoning for probe in seen.probes))),
        reason("tool calls", tools, _why_none(is_written=any(probe.message.tool_calls for probe in seen.probes))),
        *(f"the template fails on {title}: {error}" for title, error in seen.unwritten.items() if error),
        *seen.remarks,
    )
    chosen = {kind: fits[0].grammar for kind, fits in (("reasoning", thoughts), ("tool", tools)) if fits}
    return detection_of(thoughts, tools, reasons), chosen


def detection_of(thoughts: list[Fit], tools: list[Fit], reasons: tuple[str, ...]) -> Detection:
    """The result, from the ranked fits of each half."""
    reasoning_parser, reasoning_runners_up = _best_and_runners_up(thoughts)
    tool_parser, tool_runners_up = _best_and_runners_up(tools)
    return Detection(reasoning_parser, tool_parser, reasons, reasoning_runners_up, tool_runners_up)


def ranked(fits: Iterator[Fit | None]) -> list[Fit]:
    """The best first. Where the evidence is even, the grammar that most names stand for is the likeliest."""
    found = sorted(filter(None, fits), key=lambda fit: _name_counts(fit.grammar), reverse=True)
    return sorted(found, key=lambda fit: fit.score, reverse=True)


def _name_counts(grammar: Grammar) -> list[int]:
    return sorted((len(grammar.reasoning_names), len(grammar.tool_names)), reverse=True)


def _best_and_runners_up(fits: list[Fit]) -> tuple[str | None, tuple[str, ...]]:
    if not fits:
        return None, ()
    return fits[0].name, tuple(fit.name for fit in fits[1 : 1 + _RUNNERS_UP])


def _why_none(*, is_written: bool) -> str:
    return "no grammar reads what the template writes" if is_written else "the template shows none"


def reason(half: str, fits: list[Fit], why_none: str) -> str:
    """The line of `Detection.reasons` for one `half`: the evidence for the best of its `fits`, or `why_none`."""
    if not fits:
        return f"{half}: {why_none}"
    ties = [fit.name for fit in fits[1:] if fit.score == fits[0].score]
    evidence = f"{half}: {fits[0].name} {', '.join(fits[0].evidence)}"
    return f"{evidence}. As good: {', '.join(ties)}" if ties else evidence


def _layout_evidence(seen: Observed, pair: Pair, own: Grammar, probes: list[Probe]) -> tuple[bool, bool, int]:
    """Whether the grammar itself knows the header and the end token, and how many probes it lays out exactly."""
    format, exact = format_of(own, {}).canonical, 0
    end = any(search(format.end, probe.output) for probe in seen.probes)
    for probe in probes:
        with contextlib.suppress(InvalidRequestError):
            if render(probe.request(pair), probe.message).strip() in probe.text(pair):
                exact += 1
    return _knows_header(seen, format), end, exact


def _knows_header(seen: Observed, format: Format) -> bool:
    return any(search(format.header, probe.prompt + probe.output) for probe in seen.probes[:1])


def true_claims(*claims: tuple[object, str]) -> list[str]:
    """The text of each claim whose condition holds."""
    return [claim for holds, claim in claims if holds]


def _call_probes(seen: Observed) -> list[Probe]:
    return [probe for probe in seen.probes if probe.message.tool_calls and not probe.message.reasoning]


def _taught_fit(seen: Observed, grammar: Grammar) -> Fit | None:
    """The prompt's example counts where history shows no call, or drops the marker that the model is told to write."""
    if _call_probes(seen) and not seen.calls_are_bare:
        return None
    if not may_occur(format_of(grammar, {}).canonical.calls, seen.default_prompt):
        return None
    pair = Pair(None, grammar)
    if not seen.teaches(pair, with_marker=seen.calls_are_bare):
        return None
    header, end, _ = _layout_evidence(seen, pair, grammar, [])
    evidence = ["has the form of call that the prompt teaches"]
    evidence += true_claims((header, "knows the header"), (end, "knows the end token"))
    return Fit((header, end), grammar.tool_names[0] if grammar.tool_names else grammar.name, grammar, evidence)


def _tool_fit(seen: Observed, grammar: Grammar) -> Fit | None:
    """The evidence for a grammar that reads every call of the probes back, or None if it does not."""
    probes = _call_probes(seen)
    if not probes or not may_occur(format_of(grammar, {}).canonical.calls, "".join(p.output for p in probes)):
        return None
    # Some formats have markers in common between calls and text, so that the calls need their own reasoning half.
    for pair in dict.fromkeys((Pair(None, grammar), Pair.of_available_halves(grammar, grammar))):
        if (unread := _unread(seen, probes, pair)) is not None:
            break
    else:
        return None
    header, end, exact = _layout_evidence(seen, pair, grammar, probes)
    evidence = [f"reads the calls of all {len(probes)} probes"]
    evidence += true_claims((header, "knows the header"), (end, "knows the end token"), (exact, "has the exact layout"))
    name = grammar.tool_names[0] if grammar.tool_names else grammar.name
    return Fit((header, end, exact, -unread), name, grammar, evidence)


def _unread(seen: Observed, probes: list[Probe], pair: Pair) -> int | None:
    """How many characters of markup the pair leaves in the content, or None if it misreads a probe."""
    unread = 0
    for probe in probes:
        leftovers = (_leftover(seen, variant, pair) for variant in (probe, probe.without_end_token()))
        if (leftover := next((text for text in leftovers if text is not None), None)) is None:
            return None
        unread += len(leftover)
    return unread


def _leftover(seen: Observed, probe: Probe, pair: Pair) -> str | None:
    """The markup that a tool parser leaves to the reasoning parser, or None if it misreads the probe."""
    read = probe.read(pair)
    if probe.differences(read).keys() - {"content"} or probe.message.content not in read.content:
        return None
    leftover = read.content.replace(ANSWER, "").strip()
    others = (other for other in seen.probes if other.message.reasoning or not other.message.tool_calls)
    around_text = "".join(other.prompt + _before_call(other) for other in others)
    known = set(pieces(around_text + "".join(end for _, end in seen.prompt_ends)))
    return leftover if all(piece in known or piece.isspace() for piece in pieces(leftover)) else None


def _before_call(probe: Probe) -> str:
    """All of an answer. Of reasoning and a call, as far as the marker that follows the reasoning."""
    if not probe.message.tool_calls:
        return probe.output
    before, _, after = probe.output.partition(probe.message.reasoning)
    return before + first_marker(after)


def _misreads(probe: Probe, pair: Pair) -> bool:
    return all(variant.differences(variant.read(pair)) for variant in (probe, probe.without_end_token()))


def _fits_reasoning(seen: Observed, grammar: Grammar) -> bool:
    """Whether a grammar that a user chose will do. One under `%unsplit` is meant to leave its markers in the text."""
    format = format_of(grammar, {}).canonical
    return bool(_signs_of_reasoning(seen, format)) and (format.unsplit or _reads_all(seen, Pair(grammar, None)))


def _reasoning_fits(seen: Observed, grammars: list[Grammar], tool: Grammar | None) -> Iterator[Fit]:
    """The best first. Many grammars share their markers, and each is slow to compile, so they are tried lazily."""
    by_header: dict[bool, list[tuple[Pair, list[str]]]] = {True: [], False: []}
    for grammar in grammars:
        format = format_of(grammar, {}).canonical
        if grammar.reasoning_names and not format.unsplit and (signs := _signs_of_reasoning(seen, format)):
            with contextlib.suppress(GrammarError):
                by_header[_knows_header(seen, format)].append((Pair(grammar, tool), signs))
    for tier in by_header.values():
        for fit in ranked(_scored(seen, pair, signs) for pair, signs in tier):
            if _reads_all(seen, Pair(fit.grammar, tool)):
                yield fit


def _reads_all(seen: Observed, pair: Pair) -> bool:
    probes = [probe for probe in seen.probes if pair.tool or not probe.message.tool_calls]
    if any(probe.message.reasoning for probe in probes) and _expects_reasoning(seen, pair):
        probes = [probe if probe.message.reasoning else replace(probe, continues=False) for probe in probes]
    return not (any(_misreads(probe, pair) for probe in probes) or any(seen.prompts_with_content(pair)))


def _expects_reasoning(seen: Observed, pair: Pair) -> bool:
    """Whether the model's own grammar says that it always reasons. A turn that does not is then only history."""
    return pair.tool in (None, pair.reasoning) and _knows_header(seen, pair.format({})) and pair.format({}).start.inside


def _scored(seen: Observed, pair: Pair, evidence: list[str]) -> Fit:
    """The pair's reasoning grammar, with its score and more `evidence`. It has yet to read the probes."""
    grammar = pair.reasoning
    assert grammar is not None
    thoughts = [probe for probe in seen.probes if probe.message.reasoning][:1]
    format, starts = format_of(grammar, {}).canonical, list(seen.starts(pair))
    header, end, exact = _layout_evidence(seen, pair, grammar, thoughts)
    if any(seen.default_prompt.endswith(written(block.opener)) for block in format.thoughts):
        exact += 1
    same_calls = _has_same_calls(format, pair.tool)
    agreed = [_agrees(start) for start in starts]
    evidence += true_claims((header, "knows the header"), (end, "knows the end token"))
    evidence.append(_about_starts(agreed))
    evidence += true_claims((exact, "has the exact layout"), (same_calls, "comes with these calls"))
    is_contradicted = starts[0].opens is not None and not agreed[0]
    weightiest = header, not rewrites_text(format), not is_contradicted, grammar == pair.tool
    score = *weightiest, agreed[0], sum(agreed), end, exact, same_calls
    return Fit(score, grammar.reasoning_names[0], grammar, evidence)


def _agrees(start: ProbedStart) -> bool:
    return start.assumed == bool(start.opens)


def _about_starts(agreed: list[bool]) -> str:
    return "starts as the prompt does" if all(agreed) else "must be given the prompt to know where a turn starts"


def _block_markers(format: Format) -> list[Expr | None]:
    return [edge for block in (*format.thoughts, *format.answers) for edge in (block.opener, block.closer)]


def _signs_of_reasoning(seen: Observed, format: Format) -> list[str]:
    """What shows that the model reasons in this format. Without any, the grammar does not fit."""
    edges = [edge for block in format.thoughts for edge in (block.opener, block.closer)]
    if shown := "".join(probe.prompt + probe.output for probe in seen.probes if probe.message.reasoning):
        return true_claims((any(may_occur(edge, shown) for edge in edges), "reads the reasoning back"))
    leads = [probe.prompt + probe.output.partition(ANSWER)[0] for probe in seen.probes if probe.message.content]
    precedes_answer = leads and any(search(marker, leads[0], AT_END) for marker in _block_markers(format))
    ends_prompt = any(search(edge, end, AT_END) for edge in edges for _, end in seen.prompt_ends)
    closers = {written(block.closer).strip() for block in format.thoughts if block.closer}
    return true_claims(
        (ends_prompt, "has the marker that ends the generation prompt"),
        (closers & seen.dropped.keys(), "has the block that history drops"),
        (precedes_answer, "has the marker before an answer"),
        (_is_taught(seen, format), "has the markers that the prompt teaches"),
    )


def _is_taught(seen: Observed, format: Format) -> bool:
    """Whether a prompt with the grammar's header names both markers of its reasoning."""
    return any(
        search(block.opener, prompt) and search(block.closer, prompt) and search(format.header, tail(prompt), AT_END)
        for block in format.thoughts
        for prompt in seen.instructions
    )


def _has_same_calls(format: Format, tool: Grammar | None) -> bool:
    tool_calls = format_of(tool, {}).calls if tool else None
    return bool(format.calls and tool_calls and written(format.calls) == written(tool_calls))


def rewrites_text(format: Format) -> bool:
    """It counts against a grammar, since no probe can show that a model's text should be rewritten."""
    return bool(format.newline or format.markup or format.unsplit or format.fallback)
