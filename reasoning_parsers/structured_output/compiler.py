"""Compiles constraints on threads, so that no request waits behind another's large constraint, or for ever.

A back end's compile cannot be interrupted. So each constraint goes to a queue by what it may cost, with threads of its
own, and a request stops waiting at its deadline. A compile that is late runs on, and its result is kept for a retry.
"""

from __future__ import annotations

import os
import re
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from ..constraints.params import blaming
from ..constraints.spec import Spec
from ..errors import InvalidRequestError
from ..schema.rewriting import drop_idle_keywords
from .matcher import Matcher

if TYPE_CHECKING:
    from .backend import Backend

_THREADS = {"choice": 2, "small": 8, "large": max(2, min(8, os.cpu_count() or 1) // 2)}
_SMALL_CHARACTERS = 4_096
_LARGE_COUNT = re.compile(r'(?:(?:Items|Length|Properties)"\s*:|[{,~]|\.\.)\s*[0-9]{3}')


class Compilation:
    """One compile, which all requests with an equal `spec` share."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.future: Future[Callable[[], Matcher]]
        self.wanted_until = 0.0  # the last of its requests' deadlines, by `time.monotonic`
        self.was_dropped = False


class CompilePool:
    """The compiles of one manager in one process.

    Args:
        backend: What compiles.
        cache_size: The number of compiles that are kept.
    """

    def __init__(self, backend: Backend, cache_size: int) -> None:
        self.process = os.getpid()
        self._backend = backend
        self._cache_size = cache_size
        self._cache: OrderedDict[Spec, Compilation] = OrderedDict()
        self._lock = threading.Lock()
        self._queues = {
            queue: ThreadPoolExecutor(count, f"grammar-compile-{queue}") for queue, count in _THREADS.items()
        }

    def submit(self, spec: Spec, deadline: float) -> Future[Callable[[], Matcher]]:
        """The compile of `spec`. It is not begun after `deadline`, unless a later request wants it too."""
        with self._lock:
            compilation = self._cache.pop(spec, None)
            if compilation is None or compilation.was_dropped:
                compilation = Compilation(spec)
                compilation.future = self._queues[_queue_for(spec)].submit(self._compile, compilation)
            compilation.wanted_until = deadline
            self._cache[spec] = compilation
            if len(self._cache) > self._cache_size:
                self._cache.popitem(last=False)
            return compilation.future

    def close(self) -> None:
        """Cancels the compiles that wait, and waits for those that run."""
        for executor in self._queues.values():
            executor.shutdown(wait=False, cancel_futures=True)
        for executor in self._queues.values():
            executor.shutdown()
        self._cache.clear()

    def _compile(self, compilation: Compilation) -> Callable[[], Matcher]:
        spec = compilation.spec
        with self._lock:
            compilation.was_dropped = time.monotonic() > compilation.wanted_until
        if compilation.was_dropped:
            raise too_late(spec.kind)
        with blaming(spec.kind):
            spec.check()  # The params' dicts and lists may have changed since they were checked.
            try:
                return self._backend.compile(spec.rewritten(drop_idle_keywords))
            except BaseException as error:  # A panic in Rust is no Exception. Nothing interrupts a pool's thread.
                raise ValueError(f"it lacks the key {error}" if isinstance(error, KeyError) else error) from error


def too_late(kind: str) -> InvalidRequestError:
    """The error of a request whose field `kind` was not compiled by its deadline."""
    return InvalidRequestError(f"The constraint in `{kind}` was not compiled within the time limit.", kind)


def _queue_for(spec: Spec) -> str:
    """A short regex or schema can still be slow, so it has spare threads. A short choice cannot be."""
    if len(spec.text) > _SMALL_CHARACTERS:
        return "large"
    if spec.kind == "choice":
        return "choice"
    return "large" if _LARGE_COUNT.search(spec.text) else "small"
