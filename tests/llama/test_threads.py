"""The thread pools, which hold threads of their own only in a build without OpenMP."""

import os
import sys
from pathlib import Path

import llama_cpp
import numpy as np
import pytest

from tests.support.running import generate, ids, target_sequence, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
UNUSED_COUNT = 5  # pools are shared by count, and other tests leave their models loaded


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def is_asleep(thread_id):
    return Path(f"/proc/self/task/{thread_id}/stat").read_text().rpartition(") ")[2][0] == "S"


def test_a_pool_is_shared_sleeps_when_idle_and_ends_with_its_last_context(load, pair, runtime):
    engine = load(*pair, gpu_layers=0, draft_gpu_layers=0)
    target, draft, before = engine.pair.target, engine.pair.draft, thread_ids()
    for model in (target, draft):
        model.set_threads(UNUSED_COUNT)
    workers = thread_ids() - before
    has_openmp = b"OPENMP = 1" in llama_cpp.llama_print_system_info()
    assert len(workers) == (0 if has_openmp else UNUSED_COUNT - 1)
    target_sequence(engine).evaluate([1], 1)
    wait_until(lambda: all(map(is_asleep, thread_ids() - before)))
    draft.close()
    assert workers <= thread_ids()
    assert UNUSED_COUNT in runtime.thread_pools._pools
    target.close()
    wait_until(lambda: not workers & thread_ids())
    assert UNUSED_COUNT not in runtime.thread_pools._pools


def test_counts_may_change_between_passes_and_differ_between_models(load, pair):
    engine = load(*pair, gpu_layers=0, draft_gpu_layers=0)
    plain = generate(engine, speculation="off", max_tokens=6)
    sequence, rows = target_sequence(engine), []
    for threads in (1, 3, 2, 3, 1):
        sequence.model.set_threads(threads)
        rows.append(sequence.evaluate([1, 2, 3], 1).copy())
        assert llama_cpp.llama_n_threads(sequence.model.ctx.handle) == threads
        sequence.roll_back(0)
    sequence.close()
    assert all(np.array_equal(row, rows[0]) for row in rows)
    engine.pair.draft.set_threads(2)
    assert ids(generate(engine, speculation="model", draft_tokens=2, max_tokens=6)) == ids(plain)
