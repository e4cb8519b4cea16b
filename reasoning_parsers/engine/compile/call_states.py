"""Builds the states and transitions of calls, by following the grammar from one event to the next.

`_branch` takes the steps that can come next (walk.py), and follows each through markers and words until it meets an
event. There the path ends in a transition, whose target is the state for the rest of the expression. Steps that begin
alike are followed together, as in the subset construction, so a state's routes form a tree of patterns.

From the start of `"<a>" NAME ("<k>" KEY "=" VALUE ";")* "</a>"` there is one route with two transitions:
`<a> NAME <k>` to the state before a key, and `<a> NAME </a>` back to the text.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ... import limits
from ...grammar.expressions import (
    CAPTURED,
    TAGGED_VALUES,
    Choice,
    Element,
    Expr,
    Hole,
    Implied,
    holes,
    may_be_empty,
    written,
)
from ...grammar.literals import ends_exactly, may_be_output_end, min_length
from ...grammar.settings import Notation
from . import patterns, walk
from .markers import CallMarkers, TagPair, is_fence, text_of
from .patterns import SPACE, Marker, Spelling, either, literal, peek
from .states import (
    Action,
    CallState,
    CallTransition,
    ElementTransition,
    Reading,
    Role,
    Route,
    Stage,
    TextState,
    TextTransition,
    Transition,
    Transitions,
    ValueExits,
    new_group,
)
from .suspicions import header_suspicions, value_suspicions
from .walk import BARE, BEGIN, LOOSE, Rest, Step
from .words import echoes_name, key_tag, name_tag, word_class

_IN_STRING = r"""[^"'\\\n\0]|\\.|'(?=[\w\0])"""
_ANYTHING_ELSE = SPACE + Spelling(rf"(?:{patterns.END}|(?=\S))", "(?!)", patterns.END)
_NO_CLOSING_PUNCTUATION = SPACE + Spelling(rf"(?:{patterns.END}|(?=[^\s)\]}},]))", r"(?=[^\s)\]},\0])", patterns.END)
_NEWLINE = either(map(literal, ("\r\n", "\n"))).wrap("(?:", ")?")


@dataclass(frozen=True)
class _Known:
    """What is known of a call at a state."""

    home: TextState
    lacks: Hole | None = None  # BARE or LOOSE, for a call with no opener
    named: bool = False
    in_record: bool = False
    has_arguments: bool = False
    confirmed: bool = False


@dataclass(frozen=True)
class _Path:
    """One way out of a state, as far as it has been followed."""

    known: _Known
    transition: CallTransition = field(default_factory=lambda: CallTransition(Role.CONTINUES))
    layout: str = ""  # after its last marker
    as_text: TextState | None = None  # where its text goes on, if calls are text
    is_exact: bool = False  # no whitespace may follow its last marker
    has_text_rival: bool = False  # where no object follows, the text is one argument

    @property
    def has_key(self) -> bool:
        return "KEY" in self.transition.groups or any(hole.name == "KEY" for hole in self.transition.implied)


class CallStates:
    def __init__(self, calls: Expr, notation: Notation, tools_known: bool) -> None:
        self._start = (walk.fold(calls),)
        self._notation = notation
        self._tools_known = tools_known
        self._states: dict[object, CallState] = {}
        self._closing: dict[object, TextState] = {}
        self._ways_in: dict[object, list[Route]] = {}

    @cached_property
    def markers(self) -> CallMarkers:
        return CallMarkers(self._start[0], self.closers)

    def openers(self) -> list[Marker]:
        """The markers that by themselves say that a call begins."""
        entries = self._entries(None)
        return _unambiguous(s for s in entries if any(item is walk.DONE for item, _ in walk.reachable([s[1]], ())))

    def nested_openers(self) -> list[tuple[Marker, Marker]]:
        """Each opener whose next marker can also begin a call by itself, with that marker."""
        entries = self._entries(None)
        alone = {opener.spelling for opener in self.openers()}
        return [
            (outer, inner)
            for outer, after in entries
            for inner in _unambiguous(walk.steps([after]))
            if isinstance(outer, Marker) and outer.spelling in alone and inner.spelling in alone
        ]

    def closers(self) -> list[Marker]:
        calls = [after for item, after in walk.reachable([self._start]) if item is BEGIN]
        return _unambiguous(walk.closers(calls))

    def last_closers(self) -> list[Marker]:
        last = (step for step in walk.reachable([self._start], ()) if isinstance(step[0], Marker))
        return _unambiguous(s for s in last if all(i is walk.FINISHED for i in _skip_done(s[1])))

    def routes(self, home: TextState, lacks: Hole | None = None, as_text: TextState | None = None) -> list[Route]:
        """The ways into a call: by its opener, or those that lack one as `lacks` says."""
        key = (home, lacks, as_text)
        if key not in self._ways_in:
            routes = self._begin(self._entries(lacks), _Known(home, lacks), as_text)
            self._ways_in[key] = routes if lacks or as_text else routes + header_suspicions(self.markers)
        return list(self._ways_in[key])

    def _begin(self, steps: Iterable[Step], known: _Known, as_text: TextState | None = None) -> list[Route]:
        return self._branch(steps, _Path(known, CallTransition(Role.BEGINS), as_text=as_text))

    def _entries(self, lacks: Hole | None) -> list[Step]:
        first = list(walk.steps([self._start], (BARE, LOOSE)))
        if lacks is not None:
            return list(walk.with_literals(walk.steps(after for item, after in first if item is lacks)))
        entries = list(walk.with_literals(step for step in first if step[0] not in (BARE, LOOSE)))
        # A form of call that begins with the optional opener itself does not lack it.
        openers = {opener.spelling for opener in _unambiguous(entries)}
        return entries + [s for s in self._entries(LOOSE) if isinstance(s[0], Marker) and s[0].spelling in openers]

    # Transitions

    def _branch(self, steps: Iterable[Step], path: _Path) -> list[Route]:
        """One route for each distinct next item, so that alternatives which begin alike stay open together."""
        groups: dict[object, tuple[Expr, list[Rest]]] = {}
        for item, after in steps:
            key = item.spelling if isinstance(item, Marker) else getattr(item, "name", item)
            groups.setdefault((key, isinstance(item, Implied)), (item, []))[1].append(after)
        if ("ARGS", False) in groups and ("KEY", True) in groups:
            path = replace(path, has_text_rival=True)
        ordered = sorted(groups.values(), key=lambda group: _precedence(group[0]))
        return [route for item, rests in ordered for route in self._follow(item, tuple(dict.fromkeys(rests)), path)]

    def _onward(self, rests: tuple[Rest, ...], path: _Path) -> list[Route]:
        steps = list(walk.steps(rests))
        if path.known.confirmed and walk.awaits_arguments(rests):
            # A later closer stands in for the one that ends the arguments.
            for item, after in list(steps):
                omissible = isinstance(item, Marker) or (_is(item, "ARGS") and item is not walk.MEMBERS["ARGS"])
                if omissible and not walk.awaits_arguments([after]) and not walk.awaits_id([after]):
                    steps += [step for step in walk.closers([after]) if _unambiguous([step])]
        return self._branch(steps, path)

    def _follow(self, item: Expr, rests: tuple[Rest, ...], path: _Path) -> Iterator[Route]:
        if isinstance(item, Marker):
            yield from self._marker(item, rests, path)
        elif isinstance(item, Element):
            state = self._state(Reading.ELEMENT, rests, _with_arguments(path.known), element=item)
            group, path = _capturing(replace(path, transition=replace(path.transition, opener=None)), "KEY")
            yield self._element_opener(item, group, self._arrive(path, state, confirms=True))
        elif item is walk.FINISHED:
            yield Route.to(TextTransition(Action.MARKUP, opener=path.transition.opener))
        elif item is walk.SKIP:
            state = self._state(Reading.SKIP, rests, path.known)
            yield Route.to(self._arrive(path, state)).after(_next_is('"', "'", "{", "["))
            group, path = _capturing(path, "SCALAR")
            scalar = SPACE + patterns.word(r"[\w.+-]", group)
            yield Route.to(self._arrive(path, self._resume(rests, path.known))).after(scalar)
        elif isinstance(item, Implied):
            transition = replace(path.transition, implied=(*path.transition.implied, item))
            known = replace(path.known, named=True)  # a key comes after the name
            yield from self._onward(rests, replace(path, transition=transition, known=known))
        elif isinstance(item, Hole) and item.name in CAPTURED:
            yield from self._word(item, rests, path)
        elif isinstance(item, Hole) and item is not walk.DONE:
            yield from self._value(item, rests, path)

    def _marker(self, marker: Marker, rests: tuple[Rest, ...], path: _Path) -> Iterator[Route]:
        spelling = marker.spelling
        if path.transition.role is Role.BEGINS and not path.transition.opener and is_fence(marker):
            path = replace(path, known=replace(path.known, lacks=BARE))  # rule 29: a fence says nothing of a call
        if _before_other_value(rests):
            group, path = _capturing(path, "MEMBER")
            spelling = spelling.wrap(f"(?P<{group}>", ")")
        elif echoes_name(marker):
            group, path = _capturing(path, "ECHO")
            spelling = name_tag(marker, group)
        transition = replace(path.transition, opener=path.transition.opener or marker)
        is_exact = ends_exactly(marker.expr) or (path.is_exact and may_be_empty(marker.expr))
        path = replace(path, transition=transition, layout="" if is_exact else marker.layout_after, is_exact=is_exact)
        if routes := self._after_marker(rests, path, ends_line="LINE" in holes(marker.expr)):
            yield Route.any_of(routes).after(spelling, marker)

    def _after_marker(self, rests: tuple[Rest, ...], path: _Path, *, ends_line: bool) -> list[Route]:
        known = path.known
        if not known.named or path.has_key or _before_other_value(rests):
            return self._onward(rests, path)
        whole = path.transition.role is Role.CLOSES or not walk.awaits_arguments(rests)
        # With no opener, a name is weak evidence: JSON needs its arguments key, and any call needs a known tool.
        doubtful = known.lacks is BARE and not known.has_arguments and (known.in_record or not self._tools_known)
        if whole and doubtful and known.in_record:
            return []
        # A name that is the marker may be only a mention, unless it is an offered one that ends its line.
        may_be_mention = self._notation.offered_names and not (ends_line and self._tools_known)
        if not whole and (known.confirmed or doubtful or may_be_mention):
            return self._onward(rests, path)
        known = replace(known, confirmed=True)
        target = self._close(rests, known) if whole else self._resume(rests, known)
        return [Route.to(self._arrive(path, target, confirms=True))]

    def _word(self, hole: Hole, rests: tuple[Rest, ...], path: _Path) -> Iterator[Route]:
        group, path = _capturing(path, hole.name)
        in_record = hole in walk.MEMBERS.values()
        following, spaced = [item for item, _ in walk.steps(rests)], hole.name == "NAME" and self._notation.spaced_names
        character = _IN_STRING if in_record else word_class(hole.name, following, spaced=spaced)
        gap = Spelling() if path.is_exact else SPACE
        transition = replace(path.transition, in_json=in_record or path.transition.in_json)
        known = path.known
        if hole.name == "NAME" or (hole.name == "ID" and self._notation.id_form.holds_name and not known.named):
            known = replace(known, named=True, in_record=in_record)
            if path.transition.opener and known.lacks is not BARE and not self._notation.offered_names:
                endless = patterns.same(rf"(?!\s)(?:{character}){{{limits.WORD_LENGTH + 1}}}")
                yield Route.to(TextTransition(Action.LONG_NAME)).after(SPACE + endless)
        if routes := self._onward(rests, replace(path, known=known, transition=transition, layout="", is_exact=False)):
            yield Route.any_of(routes).after(gap + patterns.word(character, group))

    def _value(self, hole: Hole, rests: tuple[Rest, ...], path: _Path) -> Iterator[Route]:
        def enter(reading: Reading, spelling: Spelling) -> Route:
            state = self._state(reading, rests, _with_arguments(path.known), hole.name)
            transition = self._arrive(path, state, confirms=path.known.named)
            return Route.to(replace(transition, gives_up=reading is Reading.INVALID)).after(spelling)

        if hole.name in TAGGED_VALUES and self._notation.trims_values:
            yield enter(Reading.VALUE, _ANYTHING_ELSE)
        elif hole.name in TAGGED_VALUES:
            layouts = {path.layout.replace("\n", "\r\n"), path.layout} - {""}
            yield enter(Reading.VALUE, either(map(literal, sorted(layouts))).wrap("(?:", ")?"))
        elif hole.name == "PYTHON":
            is_positional = any(implied.choice for implied in path.transition.implied)
            yield enter(Reading.LITERAL, _NO_CLOSING_PUNCTUATION if is_positional else Spelling())
        elif self._notation.quote:
            yield enter(Reading.LITERAL, _next_is("{", "("))
        elif path.has_text_rival:
            yield enter(Reading.JSON, _next_is("{"))
            yield enter(Reading.WRAPPED, _next_is('"{'))
        else:
            yield enter(Reading.JSON, _next_is("{"))
            if path.known.confirmed or hole in walk.MEMBERS.values():
                yield enter(Reading.WRAPPED, _next_is('"'))
                yield from self._follow(walk.NO_ARGUMENTS, rests, path)
            if path.known.confirmed:
                yield enter(Reading.INVALID, _ANYTHING_ELSE)
            elif hole in walk.MEMBERS.values():
                yield from self._follow(
                    walk.SKIP, rests, replace(path, transition=replace(path.transition, invalidates=True))
                )

    def _arrive(self, path: _Path, target: TextState | CallState, *, confirms: bool = False) -> Transition:
        if path.as_text:
            return TextTransition(Action.KEEP_AS_TEXT, path.as_text, opener=path.transition.opener)
        return replace(
            path.transition,
            target=target,
            confirms=path.known.home if confirms and not path.known.confirmed else None,
            only_offered=path.known.lacks is not None,
        )

    # States

    def _resume(self, rests: tuple[Rest, ...], known: _Known) -> TextState | CallState:
        if known.confirmed and not walk.awaits_arguments(rests):
            return self._close(rests, known)
        return self._state(Reading.BETWEEN, rests, known)

    def _state(
        self, reading: Reading, rests: tuple[Rest, ...], known: _Known, hole: str = "", element: Element | None = None
    ) -> CallState:
        def routes() -> list[Route]:
            if reading is Reading.BETWEEN:
                return self._onward(rests, _Path(known))
            if reading is Reading.VALUE:
                regular = self._branch(walk.steps(rests), _Path(known))
                return regular + value_suspicions(self.markers, closers, walk.steps(_beyond_closer(rests)))
            if element:
                return self._element_routes(element, rests)
            next_call = self._begin(self._entries(None), _Known(known.home))
            return [route for route in self._closing_routes(rests, known) + next_call if route.first]

        def exits() -> ValueExits:
            closer = Marker(Choice(tuple(closer.expr for closer in closers)))
            beyond = Transitions(self._onward(_beyond_closer(rests), _Path(known)))
            calls = [after for item, after in walk.reachable([self._start]) if item is BEGIN]
            starts = Transitions(self._begin(walk.steps(calls), _Known(known.home)))
            return ValueExits(TagPair(closer), written(closer.expr), beyond, starts)

        key = (reading, rests, known, hole, element)
        if key not in self._states:
            closers = [item for item, _ in walk.steps(rests) if isinstance(item, Marker)]
            self._states[key] = CallState(
                reading,
                routes,
                lambda: self._resume(rests, known),
                lambda: self._state(Reading.INVALID, rests, known),
                hole,
                closers[0].layout_before if closers else "",
                reading in (Reading.BETWEEN, Reading.SKIP) and not known.has_arguments and walk.awaits_id(rests),
                exits,
                ends_with_output=any(may_be_output_end(closer.expr) for closer in closers),
                nests=element is None or element.nests,
            )
        return self._states[key]

    def _element_routes(self, element: Element, rests: tuple[Rest, ...]) -> list[Route]:
        markers = [_markers(end)[0] for end in element.items] + _unambiguous(walk.closers(rests))
        follows = peek(either([*(marker.spelling for marker in markers), patterns.END_OF_OUTPUT]))
        closer, inner_closer, opener = new_group(), new_group(), new_group()
        return [
            _element_closer(element, ElementTransition(closer, opens=False), follows),
            _element_closer(element, ElementTransition(inner_closer, opens=False, before_text=True), Spelling()),
            self._element_opener(element, opener, ElementTransition(opener, opens=True)),
        ]

    def _element_opener(self, element: Element, key_group: str, transition: Transition) -> Route:
        """It is no other marker that begins as it does, such as a closer or the next call's opener."""
        opener = _markers(element.items[0])
        start = text_of(opener[0].expr)
        others = [marker for marker in self.markers.markers if text_of(marker).startswith(start)]
        longer = either(patterns.spell(marker) for marker in others if text_of(marker) != start)
        is_no_other = patterns.same(f"(?!{longer.whole}|{_markers(element.items[1])[0].spelling.whole})")
        layout = Spelling() if element.nests else _NEWLINE
        return Route.to(transition).after(is_no_other + key_tag(opener, key_group) + layout, opener[0])

    def _closing_routes(self, rests: tuple[Rest, ...], known: _Known) -> list[Route]:
        """Any closer that is still to come, or the next call of the list."""
        closers = self._branch(walk.closers(rests), _Path(replace(known, confirmed=True), CallTransition(Role.CLOSES)))
        following = [after for item, after in walk.reachable(rests) if item is BEGIN]
        next_call = _Path(_Known(known.home, known.lacks), CallTransition(Role.FOLLOWS))
        # While the outer opener is still open, a call needs none of its own.
        return closers + self._branch([*walk.steps(following), *self._entries(LOOSE)], next_call)

    def _close(self, rests: tuple[Rest, ...], known: _Known) -> TextState:
        """After whole arguments the stream is back in its field, where the call's closers are still markup."""
        home, key = known.home, (rests, known.home, known.lacks)
        if all(item in (walk.DONE, walk.FINISHED) for item, _ in walk.reachable(rests)):
            return home

        def routes(stage: Stage) -> list[Route]:
            own = self._closing_routes(rests, _Known(home, known.lacks, named=True, has_arguments=True))
            return [route for route in own if route.is_unambiguous or stage is not Stage.RUNNING] + home.routes(stage)

        if key not in self._closing:
            self._closing[key] = TextState(
                reasoning=home.reasoning, routes=routes, between_markers=True, follows_arguments=True, owed=_owed(rests)
            )
        return self._closing[key]


def _capturing(path: _Path, word: str) -> tuple[str, _Path]:
    group = new_group()
    return group, replace(path, transition=replace(path.transition, groups={**path.transition.groups, word: group}))


def _before_other_value(rests: tuple[Rest, ...]) -> bool:
    """Whether the value of a record's unknown key comes next."""
    return all(item is walk.SKIP for item, _ in walk.steps(rests))


def _beyond_closer(rests: tuple[Rest, ...]) -> tuple[Rest, ...]:
    return tuple(after for item, after in walk.steps(rests) if isinstance(item, Marker))


def _owed(rests: tuple[Rest, ...]) -> frozenset[str]:
    """The closers of which one must come next, where its absence is a slip. That of punctuation is none."""
    items = [item for rest in rests for item in _skip_done(rest, (BEGIN,))]
    markers = tuple(item for item in items if isinstance(item, Marker) and (item.syntax or item.is_unambiguous))
    return frozenset(marker.spelling.whole for marker in markers if len(markers) == len(items))


def _is(item: Expr, name: str) -> bool:
    return isinstance(item, Hole) and item.name == name


def _precedence(item: Expr) -> tuple[int, int]:
    """Longer markers first, then words, and last a value or what is implied, which can begin with anything."""
    if isinstance(item, Marker):
        return 0, -min_length(item.expr)
    if item is walk.FINISHED or isinstance(item, Implied) or holes(item) & (TAGGED_VALUES | {"PYTHON"}):
        return 2, 0
    return 1, 0


def _with_arguments(known: _Known) -> _Known:
    return replace(known, has_arguments=True, confirmed=known.named)


def _unambiguous(steps: Iterable[Step]) -> list[Marker]:
    markers = {item.spelling: item for item, _ in steps if isinstance(item, Marker) and item.is_unambiguous}
    return list(markers.values())


def _skip_done(rest: Rest, stop_at: tuple[Hole, ...] = ()) -> Iterator[Expr]:
    for item, after in walk.steps([rest], stop_at):
        yield from _skip_done(after, stop_at) if item is walk.DONE else [item]


def _next_is(*characters: str) -> Spelling:
    return SPACE + peek(either(map(literal, characters)))


def _markers(expr: Expr) -> list[Marker]:
    return [item for item in expr.children if isinstance(item, Marker)]


def _element_closer(element: Element, transition: ElementTransition, then: Spelling) -> Route:
    closer = _markers(element.items[1])
    return Route.to(transition).after(key_tag(closer, transition.key_group) + then, closer[0])
