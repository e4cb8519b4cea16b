"""The gate for a reasoner that has a grammar: a lead, reasoning, a second lead, and then the constraint alone.

A lead is the few bytes of markup that may come before reasoning or the answer. A token there can be markup and a start
of the answer at once, so every reading is kept until the markup is complete or ruled out. The matcher only moves then.

    <think>   a   </think>   \\n\\n   {"n": 1}
    Lead      Thinking       Lead   the matcher

It may assume that the matcher has taken no token yet. States are immutable, so a checkpoint only has to name one.
"""

from __future__ import annotations

import sys
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..engine.compile.reasoning import default_thought
from ..engine.request import RequestFormat
from ..engine.run.start import TurnStart
from ..errors import InvalidRequestError
from ..grammar.expressions import written
from .gate import Gate
from .markup import NO_TEXT, Ids, Thought, encode, markup_of, prefixes, remainder
from .matcher import Matcher

if TYPE_CHECKING:
    from .backend import Backend
    from .matcher import Masks
    from .request import Request


class Lead(NamedTuple):
    """The markup that is left to write, by where it leads."""

    openers: tuple[tuple[bytes, Thought], ...]
    to_answer: tuple[bytes, ...]  # after which the answer may begin
    answers: tuple[Ids, ...] = ()  # the readings in which it has begun already


class Thinking(NamedTuple):
    """Inside `thought`. `recent` are the last tokens, from where an ending marker may have begun."""

    thought: Thought
    recent: Ids = ()


class Answer(NamedTuple):
    """The constraint has begun, with `ids` that the matcher has yet to take."""

    ids: Ids


State = Lead | Thinking | Answer


class GrammarGate(Gate):
    """Lets the model reason within its format's markers, and then holds it to the constraint.

    Args:
        matcher: The request's constraint.
        backend: The back end that fills the matcher's masks.
        format: The format as it applies to the request, with its prompt.
        request: Gives the thinking budget, and may say that reasoning is open.
    """

    def __init__(self, matcher: Matcher, backend: Backend, format: RequestFormat, request: Request) -> None:
        super().__init__(matcher)
        self._backend, self._ends = backend, backend.tokens.ends
        self._markup = markup = markup_of(format.tokens, format.options)
        self._budget = sys.maxsize if request.thinking_budget is None else request.thinking_budget
        if request.thinking_budget is not None and not all(thought.closer for thought in markup.thoughts.values()):
            raise InvalidRequestError("A thinking budget needs a format with a closing marker.", "thinking_budget")
        self._bans: dict[Thinking, frozenset[int]] = {}
        self._state: State | None = None  # None once the matcher alone decides
        self._watched: frozenset[int] | None = None  # where set, any other token is plain reasoning
        self._enter(self._first_state(format.start(for_tokens=True), said_open=request.reasoning_ended is False))

    def _first_state(self, start: TurnStart, *, said_open: bool) -> State:
        markup = self._markup
        if start.thought:
            return Thinking(markup.thoughts[start.thought], markup.spell(encode(start.pending)))
        answering = start.has_content or start.in_message
        default = default_thought(start.format)
        if said_open and default and (answering or start.reasoning_is_over):
            return Thinking(markup.thoughts[default])
        return Answer(()) if answering else self._first_lead(start)

    def _first_lead(self, start: TurnStart) -> Lead:
        """The markup that may begin the turn, less what the prompt has written of it."""
        format, thoughts = start.format, self._markup.thoughts
        header = encode(written(format.header)) if format.in_messages and format.header else b""
        befores = [b"", header] if start.prompt_tail is None else [header + encode(start.prompt_tail)]
        if start.reasoning_is_over:
            default = default_thought(format)
            may_open = []
            to_answer = self._ways_to_answer(thoughts[default].layout if default else b"")
        else:
            may_open = list(thoughts.values())
            to_answer = self._ways_to_answer(b"")
        if start.pending.strip() and format.in_messages:  # The prompt ends inside a message's opener.
            to_answer = tuple(filter(bytes.strip, to_answer)) or to_answer
        return Lead(
            tuple((remainder(thought.opener, before), thought) for thought in may_open for before in befores),
            tuple(remainder(way, before) for way in to_answer for before in befores),
        )

    def _ways_to_answer(self, layout: bytes) -> tuple[bytes, ...]:
        """Any beginning of the layout, and then one of the answer's openers or none."""
        return tuple(start + wrapper for start in prefixes(layout) for wrapper in (b"", *self._wrappers))

    @cached_property
    def _wrappers(self) -> list[bytes]:
        """The answer's openers. A constraint that can begin with one, or with a call, has to write its own."""
        markup = self._markup
        openers = [encode(written(block.opener)) for block in markup.machine.format.answers if not block.is_dialect]
        if any(self._fits(markup.spell(opener.rstrip())) for opener in (*openers, *markup.call_openers)):
            return []
        return [start for opener in openers for start in prefixes(opener)[len(opener.rstrip()) :]]

    def step(self, token: int) -> bool:
        watched = self._watched
        if watched is not None and token not in watched and token >= 0 and self._budget > 1:
            self._budget -= 1
            return True
        state = self._state
        if state is None:
            return self.matcher.step(token)
        after = None if token < 0 else self._after(state, token)
        if after is None:
            return False
        if isinstance(state, Thinking):
            self._budget -= 1
        self._enter(after)
        return True

    def checkpoint(self) -> Any:
        return self.matcher.steps, self._state, self._budget, self._watched, self.reasoning, self.banned, self.fill

    def restore(self, checkpoint: Any) -> None:
        steps, self._state, self._budget, self._watched, self.reasoning, self.banned, self.fill = checkpoint
        super().restore(steps)

    def _enter(self, state: State) -> None:
        self._state, self._watched, self.banned, self.fill = state, None, None, None
        self.reasoning = isinstance(state, Thinking) or (isinstance(state, Lead) and bool(state.openers))
        if isinstance(state, Answer) or (isinstance(state, Lead) and state == _NO_LEAD):
            self._state = None
            self.matcher.accept_tokens(state.ids if isinstance(state, Answer) else ())
        elif isinstance(state, Lead) or self._budget <= 0:
            self.fill = self._fill
        else:
            self.banned = self._banned(state)
            self._watched = None if state.recent else _union(state.thought.watched, self._ends)

    def _after(self, state: State, token: int) -> State | None:
        """Where the token leads, or `None` where it is refused. It changes nothing."""
        if not isinstance(state, Thinking):
            data = NO_TEXT if token in self._ends else self._markup.data(token)
            return self._lead_on(cast(Lead, state), data, (token,))
        thought, recent = state
        if (
            token in self._ends
            or token in thought.banned
            or (self._budget <= 0 and token not in thought.closing(recent))
        ):
            return None
        ending = thought.endings(recent).get(token)
        if ending is None:
            return Thinking(thought, thought.follow(recent, token))
        if thought.splits_a_character((*recent, token)):
            return None
        data = encode(self._markup.tokens.mark(ending.text))
        ids = self._markup.spell(data)
        if ending.implicit:
            return Answer(ids) if self._fits(ids) else None
        lead = Lead((), self._ways_to_answer(thought.layout))
        return self._lead_on(lead, data, ids) if data else lead

    def _lead_on(self, lead: Lead, data: bytes, ids: Ids) -> State | None:
        """Where `lead` goes with the bytes `data`, which `ids` spell, or `None` where no reading is left."""
        for opener, thought in lead.openers:
            if data.startswith(opener):
                return Thinking(thought, thought.follow((), ids[-1]) if data != opener else ())
        answers = [answer + ids for answer in lead.answers]
        for way in lead.to_answer:
            if data.startswith(way) and data != way:
                answers.append(self._markup.spell(data[len(way) :]) if way else ids)
        fitting = tuple(filter(self._fits, answers))
        openers = tuple((rest[len(data) :], thought) for rest, thought in lead.openers if rest.startswith(data))
        to_answer = tuple(rest[len(data) :] for rest in lead.to_answer if rest.startswith(data))
        if openers or to_answer:
            return Lead(openers, to_answer, fitting)
        return Answer(fitting[-1]) if fitting else None

    def _banned(self, state: Thinking) -> frozenset[int]:
        if state not in self._bans:
            endings = state.thought.endings(state.recent)
            refused = (token for token in endings if self._after(state, token) is None)
            self._bans[state] = self._ends.union(state.thought.banned, refused)
        return self._bans[state]

    def _fill(self, masks: Masks, row: int) -> None:
        state, markup = cast(Lead | Thinking, self._state), self._markup
        masks[row] = 0
        if isinstance(state, Thinking):
            candidates = set(state.thought.closing(state.recent))
        else:
            answers = set(state.answers)
            if b"" in state.to_answer:  # The answer may begin with this token.
                answers.add(())
            for answer in answers:
                masks[row] |= self._mask(answer)
            rests = {*state.to_answer, *(rest for rest, _ in state.openers)} - {b""}
            candidates = {token for rest in rests for token in markup.within(rest) + markup.beyond(rest)}
        self._backend.allow(masks, [row], frozenset(n for n in candidates if self._after(state, n) is not None))

    def _fits(self, ids: Ids) -> bool:
        return len(self.matcher.validate_tokens(ids)) == len(ids)

    def _mask(self, ids: Ids) -> Masks:
        """The constraint's mask after tokens that fit it."""
        masks = self._backend.allocate(1)
        self.matcher.accept_tokens(ids)
        self._backend.fill(masks, [self.matcher], [0])
        self.matcher.rollback(len(ids))
        return masks.ravel()


_NO_LEAD = Lead((), (b"",))
_union = lru_cache(256)(frozenset[int].union)
