"""What follows a call's whole arguments, up to the first thing that is not its closer (rules 26, 29, 30 and 32).

Until then the call is *unsealed*: its closing brace is withheld, since what comes next can still invalidate it.

    {"path": "a"}, "force": true}      more arguments follow a brace that came too early
    {"path": "a"}{"force": true}       or they stand in an object of their own
    rm(path="a") would delete it       prose follows a call that has no opener
"""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from .. import problems
from ..compile.markers import is_marker
from ..compile.states import CallState, CallTransition, Role, Suspicion, TextState, Transitions
from .calls import CallBuilder, Calls
from .lookahead import Lookahead
from .repairs import EditKind, Place, Repair, Repairs
from .window import Found, Window

_PROSE = re.compile(r"[^\w\n<]{0,16}\w?")
_MEMBER = re.compile(r"""(?:(?:,\s{0,64}["']?|["'])[\w .-]{0,64}["']?\s{0,8}[:=]?)?""")
_FIRST_KEY = re.compile(r"""(?:,? {0,8}(?:\{\s{0,64}(?:["'][\w.-]{0,64}["']?)?)?)?""")


class Closing:
    """Says what the call reader should take next. It consumes nothing itself."""

    __slots__ = ("_calls", "_lookahead", "_repairs")

    def __init__(self, calls: Calls, lookahead: Lookahead, repairs: Repairs) -> None:
        self._calls = calls
        self._lookahead = lookahead
        self._repairs = repairs

    def recover(
        self, window: Window, found: Found | None, state: TextState, place: Place, last_value: CallState | None
    ) -> Found | None:
        """Where no transition of a call comes next, the closer that is left over or has a slip, if there is one.

        `found` is any other transition that does. What stands here may invalidate the call.
        """
        visible = window.skip_space(window.start)
        if visible == window.end:
            return None
        if last_value is None and self._may_be_one_value(window, visible):
            self._calls.invalidate(problems.AMBIGUOUS_VALUE)
        if found and not isinstance(found.transition, Suspicion):
            return None
        leftover = self._leftover(window, state, visible)
        if leftover or window.is_cut_short(place.transitions.regular):
            return leftover
        return self._mended_or_invalidated(window, place, last_value)

    def seal_if_closed(self, state: TextState) -> None:
        """After the last closer, only prose can invalidate a call, and only a doubtful one."""
        call = self._calls.unsealed
        if call and not (call.is_doubtful or state.follows_arguments):
            self._calls.seal()

    def check(self, state: TextState, transitions: Transitions, transition: CallTransition, first: str) -> None:
        """For a regular transition after the arguments, whose `first` character is given. It may skip a closer."""
        call, opener = self._calls.unsealed, transition.opener
        if call is None:
            return
        if state.owed and not (opener and opener.spelling.whole in state.owed):
            self._calls.report_mend("a missing closer is supplied")
        if first != "}" and "}" in transitions.literals and self._may_lack_inner_brace(call):
            self._calls.invalidate(problems.AMBIGUOUS_BRACE)

    def _may_be_one_value(self, window: Window, index: int) -> bool:
        """Before a spare closer, JSON with a key that the tool lacks may be a value that lost its opener."""
        call, schema = self._calls.unsealed, self._calls.arguments.schema
        if not (call and schema.declared and self._lookahead.markers.value_closers):
            return False
        if not window.match(self._lookahead.markers.any_closer, index):
            return False
        return not _arguments_of(call).keys() <= schema.declared

    def _may_lack_inner_brace(self, call: CallBuilder) -> bool:
        """The record is a brace short. If an inner one was forgotten, some arguments have slid into an object."""
        arguments, schema = _arguments_of(call), self._calls.arguments.schema
        last = next(reversed(arguments.values()), None)
        return isinstance(last, dict) and any(schema.declares(key) and key not in arguments for key in last)

    def _leftover(self, window: Window, state: TextState, visible: int) -> Found | None:
        stop = window.match(self._lookahead.markers.any_closer, visible)
        is_after_fault = visible == window.start and window.text[visible - 1] == ")" and self._has_failed
        if window.text[visible] in "}])" and (self._calls.unsealed or is_after_fault):
            stop = stop or visible + 1
        mend = "a closer that is left over is markup"
        return Found(CallTransition(Role.CLOSES, state, mend=mend), None, stop) if stop else None

    @property
    def _has_failed(self) -> bool:
        return bool(self._calls.all and self._calls.all[-1].fault)

    def _mended_or_invalidated(self, window: Window, place: Place, last_value: CallState | None) -> Found | None:
        fault = self._fault(window, last_value)
        repair = self._repairs.find(window, place)
        if repair and repair.is_confirmed and self._may_follow(window, repair):
            transition = repair.transition
            if transition.begins and self._calls.unsealed and self._calls.unsealed.is_doubtful:
                transition = replace(transition, only_offered=True)
            return Found(transition, repair.passage.first.match, window.start + repair.length)
        if fault:
            self._calls.invalidate(fault)
        return None

    def _may_follow(self, window: Window, repair: Repair) -> bool:
        """Text after a call that has closed is another call only if it has markup: it may be an echo of the first."""
        is_supplied = repair.edit.kind in (EditKind.MISSING, EditKind.COMMA)
        if repair.transition.begins and is_supplied and is_marker(repair.edit.new):
            text = window.text[window.start : window.start + repair.length]
            return bool(self._calls.unsealed or any(self._lookahead.markers.any_marker.find_all(text)))
        return True

    def _fault(self, window: Window, last_value: CallState | None) -> problems.ProblemKind | None:
        call = self._calls.unsealed
        if call is None:
            return None
        visible = window.skip_space(window.start)
        is_adjacent_quote = visible == window.start and window.text[visible] in "\"'"
        if is_adjacent_quote or window.run(_MEMBER, visible).endswith((":", "=")):
            return problems.LATE_ARGUMENT
        follows_json = last_value is None and window.match(self._lookahead.markers.value_opener, visible)
        if follows_json or self._opens_more_arguments(window, call, visible):
            return problems.LATE_ARGUMENT
        parameter = last_value and self._lookahead.after_missing_closer(window, last_value)
        if parameter and self._lookahead.opens_new_parameter(parameter):
            return problems.LATE_ARGUMENT
        on_its_line = "\n" not in window.text[window.start - 1 : visible]
        if call.is_doubtful and on_its_line and window.run(_PROSE, visible)[-1:].isalnum():
            return problems.PROSE_AFTER_CALL
        return None

    def _opens_more_arguments(self, window: Window, call: CallBuilder, index: int) -> bool:
        """Whether an object begins with a parameter that the call lacks."""
        key = window.run(_FIRST_KEY, index).strip(",{\"' \t\r\n")
        is_records_own = any(key in keys for keys in self._lookahead.markers.record_keys.values())
        if is_records_own or not self._calls.arguments.schema.declares(key):
            return False
        return key not in _arguments_of(call)


def _arguments_of(call: CallBuilder) -> dict[str, Any]:
    """Those of an unsealed call, which are valid. Only slips need them, and never their numbers."""
    arguments: dict[str, Any] = json.loads(str(call), parse_int=len)
    return arguments
