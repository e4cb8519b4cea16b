"""Maps a file's lines over processes, in order and in constant memory."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

import click

from .writing import interrupt_deferred

T = TypeVar("T")
_BATCH_BYTES = 1 << 17
_function: Callable[[bytes], Any]  # sent once to each worker: it may hold a tokenizer


@contextlib.contextmanager
def map_lines(function: Callable[[bytes], T], file: io.BufferedReader, jobs: int) -> Iterator[Iterator[T]]:
    def results() -> Iterator[T]:
        pending: deque[Future[list[T]]] = deque()  # `Executor.map` would read the whole file ahead
        while lines := file.readlines(_BATCH_BYTES):
            pending.append(pool.submit(_work, lines))
            if len(pending) > 2 * jobs:
                yield from pending.popleft().result()
        for batch in pending:
            yield from batch.result()

    pool = ProcessPoolExecutor(jobs, initializer=_start, initargs=(function,))
    try:
        with interrupt_deferred():
            pool.submit(_work, []).result()  # forks now, before a progress bar starts its thread
        yield results()
    except BrokenExecutor:
        raise click.ClickException("a worker process died. If memory ran out, try fewer --jobs.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable[[bytes], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A worker whose parent was killed would wait for work for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(lines: list[bytes]) -> list[Any]:
    return [_function(line) for line in lines]
