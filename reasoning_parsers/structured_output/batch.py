"""Fills the masks of one batch, with as few calls of the back end as it takes.

Each request has a row for each of its drafts, and one more. Rows of one kind are collected and written together: for
200 requests that reason and 56 that answer, the back end is asked once to ban tokens and once to fill 56 masks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from .gate import Gate
from .matcher import Matcher

if TYPE_CHECKING:
    from .backend import Backend
    from .matcher import Masks


def batch_masks(backend: Backend, gates: Sequence[Gate | None], drafts: Sequence[Sequence[int]]) -> Masks:
    """The masks for `gates`, each with its block of `drafts`. A request that has failed has None, and may only end."""
    masks = backend.allocate(len(gates) + sum(map(len, drafts)))
    failed: list[int] = []
    free: defaultdict[frozenset[int], list[int]] = defaultdict(list)  # rows by the tokens that they ban
    custom: list[tuple[Callable[[Masks, int], None], int]] = []
    matchers: list[Matcher] = []
    constrained: list[int] = []
    drafting: list[tuple[Gate, Iterator[int]]] = []
    row = 0
    for gate, block in zip(gates, drafts, strict=True):
        if gate is None:
            failed += range(row, row + len(block) + 1)
        elif block:
            drafting.append((gate, _walk(backend, gate, block, masks, row)))
        elif gate.banned is not None:
            free[gate.banned].append(row)
        elif gate.fill:
            custom.append((gate.fill, row))
        elif not gate.matcher.terminated:
            matchers.append(gate.matcher)
            constrained.append(row)
        row += len(block) + 1

    if len(constrained) < len(masks):  # Writing -1 is most of what an unconstrained row costs.
        masks.view("uint8").fill(0xFF)
    if failed:
        masks[failed] = 0
        backend.allow(masks, failed, backend.tokens.ends)
    for banned, rows in free.items():
        backend.ban(masks, rows, banned)
    for fill, row in custom:
        fill(masks, row)
    backend.fill(masks, matchers, constrained)
    _fill_drafts(backend, masks, drafting)
    return masks


def _fill_drafts(backend: Backend, masks: Masks, walks: list[tuple[Gate, Iterator[int]]]) -> None:
    """The requests move through their drafts side by side, so that each round is one batch for the back end."""
    checkpoints = [(gate, gate.checkpoint()) for gate, _ in walks]
    try:
        while due := [(gate, walk, row) for gate, walk in walks if (row := next(walk, None)) is not None]:
            backend.fill(masks, [gate.matcher for gate, _, _ in due], [row for _, _, row in due])
            walks = [(gate, walk) for gate, walk, _ in due]
    finally:
        for gate, checkpoint in checkpoints:
            gate.restore(checkpoint)


def _walk(backend: Backend, gate: Gate, drafts: Sequence[int], masks: Masks, first_row: int) -> Iterator[int]:
    """Step through the drafts, stopping at each row that the matcher must fill as it stands."""
    for row, token in enumerate((*drafts, -1), first_row):
        if gate.is_over():
            return
        if gate.banned is not None:
            backend.ban(masks, [row], gate.banned)
        elif gate.fill:
            gate.fill(masks, row)
        else:
            yield row
        if token < 0:
            return
        if not gate.step(token):
            padding = next((index for index, draft in enumerate(drafts) if draft < 0), len(drafts))
            masks[row + 1 : first_row + padding + 1] = masks[row]
            return
