"""ggml's thread pools, which outlast a pass and are shared by every context.

With none attached, a build without OpenMP makes and joins its threads for every graph, and beside
a GPU a pass has a graph for each stretch of work on the CPU. With OpenMP, a pool holds no threads
of its own: ggml uses OpenMP's, which persist anyway.
"""

import ctypes
from dataclasses import dataclass, field

import llama_cpp

from ..protocol.settings import MAX_THREADS
from .devices import POINTER, libraries

# A thread waits 2**17 spins for each of these before it sleeps. That is a few milliseconds, as in
# GCC's OpenMP: enough to span the gap between two passes. ggml's own 50 would spin on while idle.
POLL = 2


class ThreadPoolParameters(ctypes.Structure):  # ggml_threadpool_params
    _fields_ = (
        ("cpumask", ctypes.c_bool * MAX_THREADS),
        ("n_threads", ctypes.c_int),
        ("prio", ctypes.c_int),
        ("poll", ctypes.c_uint32),
        ("strict_cpu", ctypes.c_bool),
        ("paused", ctypes.c_bool),
    )


@dataclass(eq=False)
class ThreadPool:
    handle: ctypes.c_void_p
    # All that were ever attached. A context pauses its previous pool in its next pass, so that
    # pool must still exist then.
    contexts: set[int] = field(default_factory=set)


class ThreadPools:
    """One for each count, since a pool wakes all its threads however few a pass wants.

    Sharing is safe because the engine runs one pass at a time.
    """

    def __init__(self) -> None:
        self._pools: dict[int, ThreadPool] = {}  # by count
        self._awake: ThreadPool | None = None

    def attach(self, context: int, threads: int) -> None:
        """The context's passes run on so many threads from now on."""
        if threads not in self._pools:
            parameters = ThreadPoolParameters(n_threads=threads, poll=POLL, paused=True)
            handle = libraries().call("ggml_threadpool_new", POINTER, ctypes.byref(parameters))
            self._pools[threads] = ThreadPool(POINTER(handle))
        pool = self._pools[threads]
        pool.contexts.add(context)
        libraries().call("llama_attach_threadpool", None, POINTER(context), pool.handle, None)
        llama_cpp.llama_set_n_threads(llama_cpp.llama_context_p(context), threads, threads)

    def before_pass(self, threads: int) -> None:
        """Another pool's threads must not spin on this one's cores. ggml wakes this one itself."""
        pool = self._pools[threads]
        if self._awake and self._awake is not pool:
            libraries().call("ggml_threadpool_pause", None, self._awake.handle)
        self._awake = pool

    def release(self, context: int) -> None:
        """Once the context is freed. Ends the threads that no other needs."""
        for threads, pool in list(self._pools.items()):
            pool.contexts.discard(context)
            if not pool.contexts:
                del self._pools[threads]
                libraries().call("ggml_threadpool_free", None, pool.handle)
                if pool is self._awake:
                    self._awake = None
