"""Loads the compiled kernels, and plugs them into ggml."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..protocol.settings import STOCK, KernelChoice
from . import build
from .codebooks import codebooks
from .ggml import CPU_FUNCTIONS, Libraries, isa_cap

# ggml_abi.h describes this release and commit of llama.cpp, and no other.
PINNED_RELEASE, PINNED_COMMIT = "0.3.38", "f5e6915"
GGML_FUNCTIONS = (  # in the order of plugin.cpp's Ggml
    *CPU_FUNCTIONS,
    "ggml_backend_cpu_reg",
    "ggml_backend_reg_dev_get",
    "ggml_backend_cpu_buffer_type",
    "ggml_backend_buffer_get_base",
    "ggml_get_type_traits",
    "ggml_backend_cpu_buffer_from_ptr",
)
RESULT_TYPES = {  # of the functions that return anything but an int
    "draftscope_choose": ctypes.c_char_p,
    "draftscope_stock_products": ctypes.c_int64,
    "draftscope_expert_bytes": ctypes.c_int64,
    "draftscope_new_shortlist": ctypes.c_void_p,
    "draftscope_new_journal": ctypes.c_void_p,
    "draftscope_end_dry_transfer": ctypes.c_bool,
    "draftscope_saved_positions": ctypes.c_void_p,
}
POSITION_BYTES = 4
COMPILERS = "MinGW-w64's GCC 11 or later" if build.ON_WINDOWS else "GCC 11, Clang 13 or later"
REBUILD = f"With {COMPILERS}, run `python3 packaging/bootstrap.py` or reinstall."
REPLACE = f"Install a release's wheels, or with {COMPILERS} run `packaging/bootstrap.py --compile`."


class UnavailableError(Exception):
    """Says why the stock kernels run, and what to do about it."""


class Kernels:
    def __init__(self) -> None:
        self._library = library = _open()
        library.draftscope_source_digest.restype = ctypes.c_char_p
        self.digest: str = library.draftscope_source_digest().decode()
        if build.source_digest() not in (None, self.digest):
            raise UnavailableError(f"They were built from another source. {REBUILD}")
        # Only now, since a library from another source may lack some of them.
        for function, result_type in RESULT_TYPES.items():
            getattr(library, function).restype = result_type
        known = list(build.instruction_sets())
        cap = isa_cap()
        if cap and cap not in known:
            raise UnavailableError(
                f"DRAFTSCOPE_ISA is {cap!r}. Unset it, or give one of {', '.join(known)}."
            )
        if not (name := library.draftscope_choose(cap.encode())):
            raise UnavailableError(f"This processor lacks {known[0]}, the least that they need.")
        self.name: str = name.decode()

    def install(self, release: str, llama: Libraries) -> None:
        """Must come before the first model loads. They stay off until `enable`."""
        try:
            describe = llama.ggml_commit
            describe.restype = ctypes.c_char_p
            commit = describe().decode()  # "unknown" if it was built without git
            if release != PINNED_RELEASE or not commit.startswith((PINNED_COMMIT, "unknown")):
                raise UnavailableError(
                    f"They fit only llama-cpp-python {PINNED_RELEASE} with its own llama.cpp, and "
                    f"this is {release} with commit {commit}. Install that release."
                )
            functions = [getattr(llama, name) for name in GGML_FUNCTIONS]
        except AttributeError as error:
            raise UnavailableError(
                f"This build of llama.cpp has no place to plug them in ({error}). {REPLACE}"
            ) from error
        for kind, entries in codebooks().items():
            self._library.draftscope_set_codebook(kind, entries.tobytes(), len(entries))
        addresses = [ctypes.cast(function, ctypes.c_void_p) for function in functions]
        self._library.draftscope_install((ctypes.c_void_p * len(addresses))(*addresses))
        with suppress(AttributeError):  # a build without OpenMP
            self._library.draftscope_share_openmp(llama.GOMP_parallel)

    def enable(self, *, on: bool, threads: int) -> None:
        """For the loads and passes from now on. Weights are packed on `threads`."""
        self._library.draftscope_enable(on, threads)

    def set_encoding(self, *, on: bool) -> None:
        """The graphs are a vision encoder's, until this or `enable` ends that."""
        self._library.draftscope_set_encoding(on)

    def stock_products(self) -> int:
        """How many matrix products and attentions have been left to the stock kernels so far."""
        return int(self._library.draftscope_stock_products())

    def expert_bytes(self) -> int:
        """How many bytes of experts' weights the CPU has read so far, on any kernels."""
        return int(self._library.draftscope_expert_bytes())

    def new_shortlist(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._library.draftscope_new_shortlist())

    def free_shortlist(self, handle: ctypes.c_void_p) -> None:
        self._library.draftscope_free_shortlist(handle)

    def use_shortlist(
        self, handle: ctypes.c_void_p, vocabulary_size: int, leading: int, ids: NDArray[np.int32]
    ) -> None:
        """Until the next `enable`, passes score only the first `leading` tokens and these ids."""
        address = ctypes.c_void_p(ids.ctypes.data)
        self._library.draftscope_use_shortlist(handle, vocabulary_size, leading, address, len(ids))

    def new_journal(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._library.draftscope_new_journal())

    def free_journal(self, handle: ctypes.c_void_p) -> None:
        self._library.draftscope_free_journal(handle)

    def begin_recording(
        self, journal: ctypes.c_void_p, sequences: int, length: int, tokens: int
    ) -> None:
        """The next pass has `sequences` spans of `length` tokens. It records the last `tokens`."""
        self._library.draftscope_begin_recording(journal, sequences, length, tokens)

    def end_recording(self) -> None:
        self._library.draftscope_end_recording()

    def begin_dry_transfer(self) -> None:
        """From now on, saving and restoring a state copy none of its tensors."""
        self._library.draftscope_begin_dry_transfer()

    def end_dry_transfer(self, journal: ctypes.c_void_p, span: int, kept: int) -> bool:
        """Fills what a restore left unwritten, with a span's state after `kept` recorded tokens."""
        return bool(self._library.draftscope_end_dry_transfer(journal, span, kept))

    @contextmanager
    def own_buffers(self) -> Iterator[None]:
        """A context that is made within this takes memory as it is used, and tracks positions."""
        self._library.draftscope_begin_context()
        try:
            yield
        finally:
            self._library.draftscope_end_context()

    def begin_transfer(self, positions: bytes = b"") -> None:
        """Comes before a state is saved, or restored with the positions that were saved with it."""
        count = ctypes.c_size_t(len(positions) // POSITION_BYTES)
        self._library.draftscope_begin_transfer(positions, count)

    def saved_positions(self) -> bytes:
        """Those of the cells in the state that was just saved."""
        count = ctypes.c_size_t()
        address = self._library.draftscope_saved_positions(ctypes.byref(count))
        return ctypes.string_at(address, POSITION_BYTES * count.value)


@cache
def expected_kernels(choice: KernelChoice) -> str:
    """The name that an engine's process will report, for those who have not started one."""
    with suppress(UnavailableError):
        return Kernels().name if choice == "auto" else STOCK
    return STOCK


def _open() -> ctypes.CDLL:
    if not build.instruction_sets():
        raise UnavailableError("They need x86-64, or 64-bit Arm under Linux or macOS.")
    if not build.LIBRARY.exists():
        cause = f": {build.FAILURE.read_text('utf-8')}" if build.FAILURE.exists() else ""
        raise UnavailableError(f"They were not built{cause}. {REBUILD}")
    try:
        return ctypes.CDLL(str(build.LIBRARY))
    except OSError as error:
        cause = str(error).replace(str(build.FOLDER), "")  # notices get exported
        raise UnavailableError(f"They did not load ({cause}). {REBUILD}") from error
