"""One turn: the engine's text through the parser.

A free turn is one generation. A steered turn, which has a forced call or a constrained answer, is several:

1. The model reasons freely. The generation is dropped once it begins anything else, or ends its turn.
2. The text is cut after the reasoning, and we write the markup from there to the call or the answer. A new parser
   reads all of that, since the first has read what was cut. The client has been sent only reasoning, which stands.
3. The model continues that text under the engine's constraint.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from ..completion import Usage
from ..constraints.arguments import Parameters
from ..constraints.spec import Spec
from ..engine import problems
from ..message import Delta, Message
from .engine import Engine, EnginePiece, Generation
from .markup import CallMarkup
from .output import GenerationTally, Written
from .plan import Plan, is_json
from .upstream import Upstream, UpstreamError, expecting

Emit = Callable[[list[Delta]], Awaitable[None]]


@dataclass(frozen=True)
class FinishedTurn:
    """A finished turn.

    Args:
        message: All that was parsed, with every problem.
        text: The text that was parsed.
        usage: Its tokens.
        cut_by: "length" or "content_filter" where the engine cut the turn short.
    """

    message: Message
    text: str
    usage: Usage
    cut_by: str | None


class ServedTurn:
    """Runs one turn. Cancelling `run` cancels the generation.

    Args:
        engine: The engine.
        upstream: Its address, with the client's authorization.
        plan: The prepared request.
        emit: Takes each batch of deltas, which may be empty. The engine is not read while it waits.
    """

    def __init__(self, engine: Engine, upstream: Upstream, plan: Plan, emit: Emit) -> None:
        self._engine, self._upstream, self._plan, self._emit = engine, upstream, plan, emit
        self._parser = plan.make_parser()
        self._written = Written()  # what the parser has read
        self._cut_by: str | None = None
        self._end_token = ""  # that ended the last generation, and is not in its text
        self._prompt_tokens: int | None = None
        self._generated = 0
        # For an engine that gives no ids, with no tokenizer at hand: tokens so far, at the edges of the reasoning.
        self._before_reasoning: int | None = None
        self._after_reasoning = 0

    async def run(self) -> FinishedTurn:
        """Generates the turn to its end."""
        plan = self._plan
        if not plan.is_steered:
            await self._continue(stop=plan.stop)
        elif await self._reason():
            await self._steer()
        if self._end_token:  # in some formats it also closes a call
            await self._write(self._end_token)
        await self._emit([self._parser.finish()])
        text, ids = self._written.text(), self._written.ids
        message = self._parser.message
        if self._cut_by and message.tool_calls:
            message = await asyncio.to_thread(self._with_open_call_cut_off, message, text)
        if plan.has_checks:
            unmet = await asyncio.to_thread(plan.unmet_demands, message, text, ids)
            message = message.model_copy(update={"problems": [*message.problems, *unmet]})
        return FinishedTurn(message, text, await asyncio.to_thread(self._usage, text, ids), self._cut_by)

    # Steering

    async def _reason(self) -> bool:
        """Lets the model reason, and says whether it must then be steered. It need not be if it chooses a call."""
        plan = self._plan
        may_call = bool(plan.tools) and not plan.forced
        if not (plan.may_reason or may_call):
            return True
        is_calling = False
        async with aclosing(self._generate()) as batches:
            async for pieces in batches:
                deltas = []
                for piece in pieces:
                    delta = self._read(piece)
                    is_calling = is_calling or (may_call and bool(delta.tool_calls) and not delta.content.strip())
                    deltas.append(delta if is_calling else Delta(delta.reasoning))
                    if not is_calling and (delta.tool_calls or delta.content.strip()):
                        await self._emit(deltas)
                        return True
                await self._emit(deltas)
        if is_calling or self._cut_by:
            return False
        # The stream may still be holding a call back.
        return not (may_call and self._parser.parse(self._written.text(), self._written.ids).tool_calls)

    async def _steer(self) -> None:
        plan = self._plan
        end = self._end_of_reasoning()
        reasons = end > 0 and plan.may_reason
        kept = self._written.cut(end, self._engine) if reasons else []
        sent = len(self._parser.message.reasoning)
        # In a constrained answer, what looks like a call is text.
        self._parser = plan.make_parser() if plan.forced else plan.make_parser(tool_choice="none")
        self._written, self._cut_by = Written(), None
        pieces = [*kept, self._engine.piece(plan.bridges[reasons])]
        reasoning = "".join(self._read(piece).reasoning for piece in pieces)
        await self._emit([Delta(reasoning[sent:])] if reasoning[sent:] else [])
        if not plan.forced:
            await self._continue(plan.answer, stop=plan.stop)
        elif plan.tag:
            await self._continue(plan.tag)
        else:
            await self._force_call(plan.calls[reasons])

    def _end_of_reasoning(self) -> int:
        end = 0
        text = self._written.text()
        for span in self._parser.parse(text, self._written.ids).spans:
            if span.kind == "reasoning":
                end = span.end
            elif span.kind != "markup" and text[span.start : span.end].strip():
                break
        return end

    async def _force_call(self, markup: CallMarkup) -> None:
        """For an engine that cannot constrain a call as a whole: we write the markup, and the model the rest."""
        plan, enforces = self._plan, self._engine.enforces
        await self._write(markup.before_name)
        name = plan.forced[0] if len(plan.forced) == 1 else await self._choose_tool(markup)
        if name is not None:
            await self._write(markup.opening(name))
        if name is None or markup.closing is None or "json" not in enforces:
            await self._continue()
            return
        start = len(self._written.text())
        await self._continue(_arguments_constraint(plan.schemas[name]))
        if is_json(self._written.text()[start:]):  # after arguments that were cut off, the closing could complete them
            await self._write(markup.closing)
            self._end_token = ""

    async def _choose_tool(self, markup: CallMarkup) -> str | None:
        """Each choice goes on past the name, or the model could not end a name that begins another."""
        if "choice" not in self._engine.enforces:
            return None
        names = {markup.from_name(name): name for name in self._plan.forced}
        text = ""
        async with aclosing(self._generate(Spec.of("choice", list(names)))) as batches:
            async for pieces in batches:
                text += "".join(piece.text for piece in pieces)
        return names.get(text)

    # Generating

    async def _write(self, text: str) -> None:
        await self._emit([self._read(self._engine.piece(text))])

    async def _continue(self, constraint: Spec | None = None, stop: Sequence[str] = ()) -> None:
        async with aclosing(self._generate(constraint, stop)) as batches:
            async for pieces in batches:
                await self._emit([self._read(piece) for piece in pieces])

    def _read(self, piece: EnginePiece) -> Delta:
        self._written.add(piece)
        delta = self._parser.parse_delta(piece.text, piece.ids)
        if delta.reasoning and piece.generated is not None:
            self._after_reasoning = piece.generated
            if self._before_reasoning is None:
                self._before_reasoning = piece.generated - 1
        return delta

    async def _generate(
        self, constraint: Spec | None = None, stop: Sequence[str] = ()
    ) -> AsyncGenerator[list[EnginePiece], None]:
        """One generation, from the turn so far. It raises unless the engine says why it ended."""
        engine, plan = self._engine, self._plan
        self._end_token = ""
        budget = None if plan.max_tokens is None else plan.max_tokens - self._generated
        if budget is not None and budget <= 0:
            self._cut_by = "length"
            return
        prompt = self._written.after(plan.prompt)
        generation = Generation(self._parser, prompt, plan.sampling, budget, stop, constraint)
        body = await engine.body(self._upstream, generation)
        tally = GenerationTally()
        try:
            async with aclosing(self._upstream.events(engine.completion_path, body)) as batches:
                async for events in batches:
                    with expecting(engine.completion_path):
                        pieces = [engine.read(event) for event in events]
                        tally.add(pieces)
                    yield pieces
        finally:
            self._generated += tally.tokens(engine)
            if self._prompt_tokens is None:
                self._prompt_tokens = tally.prompt_tokens
        if tally.finish_reason is None:
            raise UpstreamError("The upstream broke off its answer")
        self._cut_by = None if tally.finish_reason == "stop" else tally.finish_reason
        if tally.stopped_at in self._parser.stop_strings:
            self._end_token = tally.stopped_at

    # The result

    def _with_open_call_cut_off(self, message: Message, text: str) -> Message:
        """The `message` of a turn that the engine cut short, in which a call that could have gone on is incomplete.

        The parser takes a value with no closer as whole wherever the output ends. Such a value grows with the `text`.
        """
        *earlier, last = message.tool_calls
        if not last.complete:
            return message
        as_cut, continued = (self._parser.parse(output).tool_calls for output in (text, text + "x"))
        if all(before.arguments == after.arguments for before, after in zip(as_cut, continued, strict=False)):
            return message
        problem = problems.CUT_IN_ARGUMENTS(len(text), len(earlier), name=last.name)
        calls = [*earlier, replace(last, complete=False)]
        return message.model_copy(update={"tool_calls": calls, "problems": [*message.problems, problem]})

    def _usage(self, text: str, ids: Sequence[int]) -> Usage:
        engine, prompt = self._engine, self._plan.prompt
        if engine.tokenizer is None:
            reasoning = self._after_reasoning - (self._before_reasoning or 0)
        else:
            reasoning = self._parser.count_reasoning_tokens(ids or engine.encode(text))
        prompt_tokens = self._prompt_tokens
        if prompt_tokens is None:
            prompt_tokens = len(engine.encode(prompt) if isinstance(prompt, str) else prompt)
        return Usage(prompt_tokens, self._generated, min(reasoning, self._generated))


def _arguments_constraint(schema: dict[str, Any]) -> Spec:
    try:
        parameters = Parameters(schema, for_xgrammar=False)
        return Spec("json", parameters.json(parameters.root).schema)
    except ValueError:  # the engine takes what it can of the schema as it stands
        return Spec.of("json", {**schema, "type": "object"})
