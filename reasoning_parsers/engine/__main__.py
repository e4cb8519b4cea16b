"""Prints a grammar's states and transitions, for contributors: `python -m reasoning_parsers.engine FILE`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ..errors import GrammarError
from ..grammar.expressions import written
from ..grammar.files import Grammar, format_of
from .compile.machine import Machine, Options
from .compile.states import CallState, CallTransition, Reading, Stage, TextState, TextTransition, Transition

State = TextState | CallState


class StateListing:
    """Numbers the states as it meets them."""

    def __init__(self, machine: Machine) -> None:
        self._states: list[State] = [machine.content, *machine.thoughts.values()]

    def lines(self) -> Iterator[str]:
        for state in self._states:  # the list grows as transitions name further states
            yield self._name(state)
            if isinstance(state, TextState):
                running = [self._describe(way) for way in state.running.by_group.values()]
                at_edge = [self._describe(way) for way in state.transitions[Stage.NOTHING].by_group.values()]
                lines = running + [f"{line}  (not in running text)" for line in at_edge if line not in running]
            else:
                lines = [self._describe(way) for way in state.transitions.by_group.values()]
                if state.reading not in (Reading.BETWEEN, Reading.VALUE, Reading.INVALID):
                    lines.append(f"the value ends -> {self._name(state.after)}")
            yield from (f"    {line}" for line in dict.fromkeys(lines))

    def _name(self, state: State) -> str:
        if state not in self._states:
            self._states.append(state)
        if isinstance(state, CallState):
            kind = state.reading.name.lower()
        else:
            kind = "reasoning" if state.reasoning else "content"
        return f"{self._states.index(state)} {kind}"

    def _describe(self, transition: Transition) -> str:
        start = repr(written(transition.opener.expr).strip()) if transition.opener else "..."
        if isinstance(transition, CallTransition):
            what = " ".join([*transition.groups, f"({transition.role.name.lower()} a call)"])
        elif isinstance(transition, TextTransition):
            what = f"({transition.action.name.lower()})"
        else:
            return f"{start} (a nested tag)"
        return f"{start} {what} -> {self._name(transition.target)}" if transition.target else f"{start} {what}"


@click.command()
@click.argument("grammar", type=click.Path(exists=True, dir_okay=False))
def main(grammar: str) -> None:
    """Prints each state of a GRAMMAR file, and under it the first marker, the words and the target of each way out."""
    try:
        format = format_of(Grammar.load(grammar), {})
    except GrammarError as error:
        raise click.ClickException(str(error)) from error
    click.echo("\n".join(StateListing(Machine(format, Options(tools_known=True))).lines()))


if __name__ == "__main__":
    main()
