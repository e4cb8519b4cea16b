"""Ranks the built-in grammars by how they read real outputs, for a model whose chat template is not at hand.

Nothing says what an output should parse to. So a grammar is the better the more outputs it finds calls or reasoning in
without a problem, and then the less markup it leaves in the text. Grammars that differ only in layout are told apart
by rendering what they read: the right one writes the output as it was.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import GrammarError, InvalidRequestError
from ..grammar.files import Grammar, format_of
from ..grammar.format import Format
from ..grammar.pairs import Pair
from ..message import Message
from ..parser import Parser
from .probes import may_occur, search
from .ranking import Detection, Fit, candidates, detection_of, ranked, reason, rewrites_text, true_claims

_RENDERED = 5  # outputs whose layout is compared


class Sample(NamedTuple):
    """What a model wrote, and what is known of its request, as arguments of `Parser`."""

    output: str
    request: Mapping[str, Any]


class _ParsedSample(NamedTuple):
    output: str
    parser: Parser
    message: Message

    @property
    def has_sound_call(self) -> bool:
        faulty = {problem.call for problem in self.message.problems}
        return any(call.complete and n not in faulty for n, call in enumerate(self.message.tool_calls))

    @property
    def has_exact_layout(self) -> bool:
        with contextlib.suppress(InvalidRequestError):
            return self.output.lstrip().startswith(self.parser.render(self.message).strip())
        return False


def detect_from_outputs(samples: Sequence[Sample]) -> Detection:
    """The names that read the `samples` best."""
    tools = _tool_fits(samples)
    tool = tools[0].grammar if tools else None
    thoughts = ranked(_reasoning_fit(samples, grammar, tool) for grammar in candidates() if grammar.reasoning_names)
    why_none = "no grammar finds any in these outputs"
    return detection_of(
        thoughts, tools, (reason("reasoning", thoughts, why_none), reason("tool calls", tools, why_none))
    )


def readers_of_call(sample: Sample, other_than: Format) -> list[str]:
    """The tool parsers that read a call in the `sample` with no problem, the best first, but for one format's own."""
    return [fit.name for fit in _tool_fits([sample]) if format_of(fit.grammar, {}).calls is not other_than.calls]


def _tool_fits(samples: Sequence[Sample]) -> list[Fit]:
    return ranked(_tool_fit(samples, grammar) for grammar in candidates() if grammar.tool_names)


def _read(samples: Sequence[Sample], pair: Pair) -> list[_ParsedSample]:
    parsers = ((sample.output, Parser(pair, **sample.request)) for sample in samples)
    return [_ParsedSample(output, parser, parser.parse(output)) for output, parser in parsers]


def _tool_fit(samples: Sequence[Sample], grammar: Grammar) -> Fit | None:
    calls = format_of(grammar, {}).canonical.calls
    if not any(may_occur(calls, sample.output) for sample in samples):
        return None
    readings = _read(samples, Pair(None, grammar))
    with_calls = [reading for reading in readings if reading.has_sound_call]
    if not with_calls:
        return None
    score, evidence = _weighed(readings, with_calls)
    return Fit(score, grammar.tool_names[0], grammar, [f"reads calls in {_share(with_calls, readings)}", *evidence])


def _reasoning_fit(samples: Sequence[Sample], grammar: Grammar, tool: Grammar | None) -> Fit | None:
    format = format_of(grammar, {}).canonical
    # A grammar that starts inside reasoning finds some in any text, so only an output with its closer counts.
    closed = [any(search(block.closer, sample.output) for block in format.thoughts) for sample in samples]
    if format.unsplit or not any(closed):
        return None
    try:
        readings = _read(samples, Pair(grammar, tool))
    except GrammarError:
        return None
    split = [reading for reading, is_closed in zip(readings, closed, strict=True) if is_closed]
    split = [reading for reading in split if not any(problem.call is None for problem in reading.message.problems)]
    if not split:
        return None
    score, evidence = _weighed(readings, split)
    score = *score[:-1], not rewrites_text(format), score[-1], grammar == tool
    return Fit(score, grammar.reasoning_names[0], grammar, [f"splits {_share(split, readings)}", *evidence])


def _weighed(readings: list[_ParsedSample], found: list[_ParsedSample]) -> tuple[tuple[int, ...], list[str]]:
    """A grammar's score and evidence, from all its `readings` and those in which it `found` calls or reasoning."""
    messages = [reading.message for reading in readings]
    calls = sum(call.complete for message in messages for call in message.tool_calls)
    problems = sum(bool(message.problems) for message in messages)
    text = sum(len("".join((message.reasoning + message.content).split())) for message in messages)
    exact = sum(reading.has_exact_layout for reading in found[:_RENDERED])
    evidence = true_claims((problems, f"has a problem in {problems}"), (exact, "has the exact layout"))
    return (len(found), calls, -problems, -text, exact), evidence


def _share(some: list[_ParsedSample], readings: list[_ParsedSample]) -> str:
    return f"{len(some)} of {len(readings)} outputs"
