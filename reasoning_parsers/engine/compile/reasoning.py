"""What opens and ends reasoning. The machine, the live methods and the structured-output gate all ask here.

For `thought = "<a>" REASONING ("</a>" | &calls) | "<b>" REASONING "</b>"`, either opener may begin a turn. The block
that `<a>` opens ends at `</a>` or at a call, and the one that `<b>` opens only at `</b>`: in each, the other pair's
closer is text.

Everything here is an expression of the format that it is given, so it serves plain and marked text alike.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ...grammar.expressions import Choice, Expr, written
from ...grammar.format import Block, Format


class CallEffect(Enum):
    """What the opener of a call does to an open block (rule 12)."""

    NONE = auto()  # it is the block's text
    PAUSES = auto()  # the block goes on after the call, under %resumes
    ENDS = auto()


@dataclass(frozen=True)
class BlockEnds:
    """The ways out of one block: its own closer, the opener of one of `thoughts` or `answers`, or a call."""

    closer: Expr | None
    thoughts: tuple[Block, ...]
    answers: tuple[Block, ...]
    call: CallEffect

    @property
    def markers(self) -> tuple[Expr, ...]:
        """The markers, other than a call's, after which the text is no longer reasoning."""
        closers = (self.closer,) if self.closer else ()
        return (*closers, *(answer.opener for answer in self.answers))


def block_ends(format: Format, block: Block, *, calls_allowed: bool = True) -> BlockEnds:
    """What ends `block`, a thought or an answer of `format`. `calls_allowed` says whether the request takes calls."""
    # In a format of messages, a call's message ends the one before it even where it is passed on as text (rule 20).
    if "calls" not in block.ends_at or not (calls_allowed or format.in_messages):
        call = CallEffect.NONE
    elif format.resumes:
        call = CallEffect.PAUSES
    else:
        call = CallEffect.ENDS
    return BlockEnds(
        closer=block.closer,
        thoughts=format.thoughts if "thought" in block.ends_at else (),
        answers=format.answers if "answer" in block.ends_at else (),
        call=call,
    )


def default_thought(format: Format) -> Block | None:
    """The block that is open where a turn starts inside reasoning and no marker has said in which."""
    return format.thoughts[0] if format.thoughts else None


def reopening_thoughts(format: Format, *, interleaved: bool) -> tuple[Block, ...]:
    """The blocks that can open once a turn has begun. At its very start, all of `format.thoughts` can."""
    if format.in_messages:
        return format.thoughts
    # Openers with the same word, such as `[PLAN]` and `<plan>`, are one kind. A model uses only one of the spellings.
    by_word: dict[str, Block] = {}
    for block in _written_thoughts(format) if interleaved else ():
        opener = written(block.opener)
        by_word.setdefault("".join(filter(str.isalnum, opener)).casefold() or opener, block)
    return tuple(by_word.values())


def repeated_thoughts(format: Format, block: Block, *, at_start: bool, interleaved: bool) -> tuple[Block, ...]:
    """The blocks whose opener is dropped inside the thought `block`. `at_start` is before any of its text."""
    if format.in_messages:
        return ()
    if at_start:
        return _written_thoughts(format)
    return (block,) if interleaved and not block.is_dialect else ()


def _written_thoughts(format: Format) -> tuple[Block, ...]:
    """A dialect's opener may be a plain word, so it counts only where the model begins a block with it."""
    return tuple(block for block in format.thoughts if not block.is_dialect)


def any_opener(format: Format) -> Choice:
    """Every marker that opens reasoning."""
    return Choice(tuple(block.opener for block in _written_thoughts(format)))


def any_boundary(format: Format) -> Choice:
    """Every marker, other than a call's, that opens or ends reasoning."""
    thoughts = _written_thoughts(format)
    markers = (marker for block in thoughts for marker in (block.opener, *block_ends(format, block).markers))
    return Choice(tuple(dict.fromkeys(markers)))
