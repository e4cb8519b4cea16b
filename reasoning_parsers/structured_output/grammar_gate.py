"""The turn of a reasoner that has a grammar: a lead, reasoning, a second lead, and then the constraint alone.

A lead is the few bytes of markup that may come before reasoning or the answer. A token there can be markup and a start
of the answer at once, so every reading is kept until the markup is complete or ruled out. The matcher only moves then.
"""

from __future__ import annotations

import sys
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..engine.request import RequestFormat
from ..engine.run.start import open_stream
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
    stops: tuple[bytes, ...]  # after which the answer may begin
    answers: tuple[Ids, ...] = ()  # the readings in which it has begun already


class Thinking(NamedTuple):
    thought: Thought
    recent: Ids = ()


class Answer(NamedTuple):
    ids: Ids


State = Lead | Thinking | Answer


class GrammarGate(Gate):
    def __init__(self, matcher: Matcher, backend: Backend, terms: RequestFormat, request: Request) -> None:
        super().__init__(matcher)
        self._backend, self._ends = backend, backend.tokens.ends
        self._markup = markup = markup_of(terms.tokens, terms.options, terms.match_tokens)
        self._left = sys.maxsize if request.thinking_budget is None else request.thinking_budget
        if request.thinking_budget is not None and not all(thought.closer for thought in markup.thoughts.values()):
            raise InvalidRequestError("A thinking budget needs a format with a closing marker.", "thinking_budget")
        self._bans: dict[Thinking, frozenset[int]] = {}
        self._state: State | None = None
        self._watched: frozenset[int] | None = None  # where set, any other token is plain reasoning
        self._enter(self._start(terms, request.reasoning_ended is False))

    def _start(self, terms: RequestFormat, said_open: bool) -> State:
        markup, machine, tail = self._markup, self._markup.machine, terms.tail(True)
        stream = open_stream(machine, False, None, tail, terms.switched)
        thoughts = list(markup.thoughts.values())
        if stream.place in markup.thoughts:
            return Thinking(markup.thoughts[stream.place], markup.spell(encode("".join(stream.held))))
        answering = stream.content.visible or stream.place is not machine.content
        if said_open and thoughts and (answering or stream.decided):
            return Thinking(thoughts[0])
        if answering:
            return Answer(())
        header = encode(written(machine.format.header)) if machine.in_messages and machine.format.header else b""
        befores = [b"", header] if tail is None else [header + encode(tail)]
        openers = [] if stream.decided else thoughts
        stops = self._stops(thoughts[0].layout if thoughts and stream.decided else b"")
        if "".join(stream.held).strip() and machine.in_messages:  # The prompt ends inside a message's opener.
            stops = tuple(filter(bytes.strip, stops)) or stops
        return Lead(
            tuple((remainder(thought.opener, before), thought) for thought in openers for before in befores),
            tuple(remainder(stop, before) for stop in stops for before in befores),
        )

    def _stops(self, layout: bytes) -> tuple[bytes, ...]:
        return tuple(start + wrapper for start in prefixes(layout) for wrapper in (b"", *self._wrappers))

    @cached_property
    def _wrappers(self) -> list[bytes]:
        """The answer's openers. A constraint that can begin with one, or with a call, has to write its own."""
        markup = self._markup
        openers = [encode(written(block.opener)) for block in markup.machine.format.answers]
        if any(self._fits(markup.spell(opener.rstrip())) for opener in (*openers, *markup.call_openers)):
            return []
        return [start for opener in openers for start in prefixes(opener)[len(opener.rstrip()) :]]

    def step(self, token: int) -> bool:
        watched = self._watched
        if watched is not None and token not in watched and token >= 0 and self._left > 1:
            self._left -= 1
            return True
        state = self._state
        if state is None:
            return self.matcher.step(token)
        after = None if token < 0 else self._after(state, token)
        if after is None:
            return False
        self._left -= isinstance(state, Thinking)
        self._enter(after)
        return True

    def mark(self) -> Any:
        return self.matcher.steps, self._state, self._left, self._watched, self.reasoning, self.banned, self.fill

    def restore(self, mark: Any) -> None:
        steps, self._state, self._left, self._watched, self.reasoning, self.banned, self.fill = mark
        super().restore(steps)

    def _enter(self, state: State) -> None:
        self._state, self._watched, self.banned, self.fill = state, None, None, None
        self.reasoning = isinstance(state, Thinking) or (isinstance(state, Lead) and bool(state.openers))
        if isinstance(state, Answer) or (isinstance(state, Lead) and state == _NO_LEAD):
            self._state = None
            self.matcher.accept_tokens(state.ids if isinstance(state, Answer) else ())
        elif isinstance(state, Lead) or self._left <= 0:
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
        if token in self._ends or token in thought.banned or (self._left <= 0 and token not in thought.closing(recent)):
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
        lead = Lead((), self._stops(thought.layout))
        return self._lead_on(lead, data, ids) if data else lead

    def _lead_on(self, lead: Lead, data: bytes, ids: Ids) -> State | None:
        for opener, thought in lead.openers:
            if data.startswith(opener):
                return Thinking(thought, thought.follow((), ids[-1]) if data != opener else ())
        answers = [answer + ids for answer in lead.answers]
        for stop in lead.stops:
            if data.startswith(stop) and data != stop:
                answers.append(self._markup.spell(data[len(stop) :]) if stop else ids)
        fitting = tuple(filter(self._fits, answers))
        openers = tuple((rest[len(data) :], thought) for rest, thought in lead.openers if rest.startswith(data))
        stops = tuple(rest[len(data) :] for rest in lead.stops if rest.startswith(data))
        if openers or stops:
            return Lead(openers, stops, fitting)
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
            for answer in {*state.answers, ()} if b"" in state.stops else state.answers:
                masks[row] |= self._mask(answer)
            rests = {*state.stops, *(rest for rest, _ in state.openers)} - {b""}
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
