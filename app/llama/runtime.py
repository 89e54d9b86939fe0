"""llama.cpp apart from any model: its start with our kernels, its log, aborting and quantising."""

import ctypes
import sys
from collections import deque

import llama_cpp

from .. import __version__
from ..kernels.library import Kernels, UnavailableError
from ..protocol.errors import CancelledError, DraftscopeError
from ..protocol.events import Build
from ..protocol.pipe import Quantise
from ..protocol.settings import STOCK, KernelChoice
from ..system.limits import process_limit
from ..system.machine import usable_cores
from .devices import gpu_problem, libraries, local_gpus
from .threads import ThreadPools

WARNING, ERROR = 3, 4  # ggml.h's levels; the bindings' own table is stale
NO_ROOM = "Memory ran out: use fewer GPU layers, a smaller context or a smaller quantisation."
BUFFER_BYTES = 256 * 2**20


class Runtime:
    """One for the life of the process, since llama.cpp keeps the callback's address."""

    def __init__(self) -> None:
        self._errors: deque[str] = deque(maxlen=4)
        self.log_callback = llama_cpp.llama_log_callback(self._log)
        llama_cpp.llama_log_set(self.log_callback, ctypes.c_void_p(0))
        ggml = libraries()  # first, or llama.cpp would look for backends in the working folder
        llama_cpp.llama_backend_init()
        self.gpu_problem = gpu_problem(self.cause if self._errors else "")
        self.forget_errors()
        self.thread_pools = ThreadPools()
        self.kernels: Kernels | None = None
        self.kernels_problem = ""
        try:
            kernels = Kernels()
            kernels.install(llama_cpp.__version__, ggml)
            self.kernels = kernels
        except UnavailableError as error:
            self.kernels_problem = f"Draftscope's faster CPU kernels are not in use. {error}"

    def kernels_for(self, choice: KernelChoice) -> Kernels | None:
        return self.kernels if choice == "auto" else None

    def use_kernels(self, choice: KernelChoice, threads: int) -> None:
        """The switch is the process's, so it is set before each load and each pass."""
        if self.kernels:
            self.kernels.enable(on=choice == "auto", threads=threads)

    def _log(self, level: int, text: bytes, _user_data: object) -> None:
        if level in (WARNING, ERROR):
            line = text.decode("utf-8", "replace")
            sys.stderr.write(line)  # for the crash report
            sys.stderr.flush()
            if level == ERROR:
                self._errors.append(line.strip())

    @property
    def cause(self) -> str:
        """Why the last call failed, which llama.cpp says only in its log."""
        cause = self._errors[0].partition(": ")[2] if self._errors else ""
        return cause[:300].rstrip(".") or "it gave no reason"

    def forget_errors(self) -> None:
        """After a failure that has been dealt with, so that the next is not blamed on it."""
        self._errors.clear()

    def failure(self, action: str, remedy: str, kind: type[DraftscopeError]) -> DraftscopeError:
        """The error for the last call, with its own remedy if memory ran out."""
        cause = self.cause
        self.forget_errors()
        ran_out = "alloc" in cause or "out of memory" in cause
        if ran_out:
            remedy = str(limit) if (limit := process_limit()) else NO_ROOM
        error = kind(f"llama.cpp could not {action}: {cause}. {remedy}")
        error.ran_out_of_memory = ran_out
        return error

    def build(self, choice: KernelChoice = "auto") -> Build:
        kernels = self.kernels_for(choice)
        return Build(
            draftscope=__version__,
            llama_cpp_python=llama_cpp.__version__,
            features=llama_cpp.llama_print_system_info().decode().strip(" |"),
            gpu_offload=bool(local_gpus()),  # llama.cpp's own answer is true for RPC alone
            rpc=bool(llama_cpp.llama_supports_rpc()),
            kernels=kernels.name if kernels else STOCK,
        )


class StopFlag:
    """llama.cpp polls after every operation, where a Python callback would fight for the GIL.

    C's strlen serves as the callback: it is true once its argument is not empty.
    """

    def __init__(self) -> None:
        self._text = ctypes.create_string_buffer(2)
        libc = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
        self.callback = ctypes.cast(libc.strlen, llama_cpp.ggml_abort_callback)
        self.argument = ctypes.cast(self._text, ctypes.c_void_p)

    @property
    def is_set(self) -> bool:
        return bool(self._text.value)

    def set(self) -> None:
        self._text.value = b"!"

    def clear(self) -> None:
        self._text.value = b""

    def check(self) -> None:
        if self.is_set:
            raise CancelledError


def quantise(runtime: Runtime, job: Quantise) -> None:
    parameters = llama_cpp.llama_model_quantize_default_params()
    prefix = "ALL" if job.quant == "F32" else "MOSTLY"
    parameters.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_{prefix}_{job.quant}")
    parameters.nthread = usable_cores()
    parameters.allow_requantize = True
    parameters.max_buf_size = BUFFER_BYTES
    if llama_cpp.llama_model_quantize(job.source, job.output, ctypes.byref(parameters)):
        raise runtime.failure("quantise the model", "Try Q8_0.", DraftscopeError)
