"""Typesets formulas on the window's thread, a slice of time at a time, and keeps the latest.

A thread of its own would slow every frame: each call into Qt would wait for it to give up the GIL.
"""

import time
from collections import OrderedDict
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

from greenlet import getcurrent, greenlet

from ...runs.markdown.tree import Formula
from ...runs.markdown.typesetting import Typeset, load_typesetter, typeset

MOST_KEPT = 1000


class Typesetter:
    def __init__(self) -> None:
        self._results: OrderedDict[tuple[str, bool], Typeset | None] = OrderedDict()
        self._job: greenlet | None = None
        self._deadline = 0.0

    def knows(self, formula: Formula) -> bool:
        return _key(formula) in self._results

    def result(self, formula: Formula) -> Typeset | None:
        """None if it is not known yet, or cannot be typeset."""
        return self._results.get(_key(formula))

    def work_on(self, formula: Formula, deadline: float) -> bool:
        """True once the formula is known. One that was paused is finished first."""
        self._deadline = deadline
        while not self.knows(formula):
            if time.perf_counter() > deadline or not loading_libraries().done():
                return False
            if not self._job:  # a greenlet that has ended is false
                self._job = greenlet(lambda: self._typeset(formula))
            self._job.parent = getcurrent()
            self._job.switch()
        return True

    def finish(self, formula: Formula) -> Typeset | None:
        loading_libraries().result()
        self.work_on(formula, float("inf"))
        return self.result(formula)

    def _typeset(self, formula: Formula) -> None:
        drawn = typeset(formula.latex, is_displayed=formula.is_displayed, pause=self._pause)
        self._results[_key(formula)] = drawn
        if len(self._results) > MOST_KEPT:
            self._results.popitem(last=False)

    def _pause(self) -> None:
        if time.perf_counter() > self._deadline and (caller := getcurrent().parent):
            caller.switch()


def _key(formula: Formula) -> tuple[str, bool]:
    return formula.latex, formula.is_displayed


@cache
def loading_libraries() -> Future[None]:
    """Starts the import. That cannot be paused, so it does get a thread."""
    pool = ThreadPoolExecutor(1)
    loading = pool.submit(load_typesetter)
    pool.shutdown(wait=False)
    return loading


TYPESETTER = Typesetter()
