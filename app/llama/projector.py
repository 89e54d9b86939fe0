"""A vision projector, through llama.cpp's mtmd: from an image to the rows that the target reads."""

import ctypes
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from ..protocol.errors import DraftscopeError, InputError, PromptError
from .context import States
from .devices import POINTER, libraries
from .runtime import Runtime

LAYER_OUTPUT = b"layer_out-"  # and its number: mtmd's name for the end of an encoder's layer
NO_LIBRARY = (
    "This build of llama.cpp lacks its library for images (mtmd). Set Draftscope up again with "
    "`python3 packaging/bootstrap.py`."
)
REMEDY = "Download the mmproj- file from the model's own repository."


@dataclass(frozen=True)
class ChunkShape:
    """The cells of a whole image, or of one tile of it."""

    cells: int
    positions: int  # fewer than the cells under M-RoPE
    is_causal: bool  # or else its cells all attend to each other, and must share one pass
    # Each cell's four M-RoPE positions are offsets + follows_start * the chunk's first position.
    offsets: NDArray[np.int32]
    follows_start: NDArray[np.int32]

    def positions_from(self, start: int) -> NDArray[np.int32]:
        return self.offsets + self.follows_start * np.int32(start)


ImagePart = int | ChunkShape  # an int is a token that frames the image or its tiles


class Projector:
    def __init__(
        self, runtime: Runtime, path: Path, model: Any, threads: int, *, use_gpu: bool
    ) -> None:
        """For `parts` alone, `model` may hold only its vocabulary."""
        mtmd = _bindings()
        mtmd.mtmd_log_set(runtime.log_callback, None)
        self._runtime, self._name = runtime, path.name
        self._width: int = llama_cpp.llama_model_n_embd_inp(model)
        self._after_layer: Callable[[], None] = lambda: None
        self._interruption: BaseException | None = None
        parameters = mtmd.mtmd_context_params_default()
        parameters.use_gpu, parameters.n_threads = use_gpu, threads
        parameters.print_timings = parameters.warmup = False
        parameters.cb_eval = self._callback = llama_cpp.ggml_backend_sched_eval_callback(self._see)
        self._handle = mtmd.mtmd_init_from_file(os.fsencode(path), model, parameters)
        if not self._handle:
            raise runtime.failure(f"load the projector {path.name}", REMEDY, InputError)
        if not mtmd.mtmd_support_vision(self._handle):
            self.close()
            raise InputError(f"The projector {path.name} is for sound, not images. {REMEDY}")

    def parts(self, width: int, height: int) -> list[ImagePart]:
        """They depend on the size alone, so this reads no pixel."""
        mtmd, parts = _bindings(), list[ImagePart]()
        with self._chunks(width, height, None) as chunks:
            for chunk in chunks:
                if _is_image(chunk):
                    parts.append(self._shape(chunk))
                else:
                    count = ctypes.c_size_t()
                    tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
                    parts += tokens[: count.value]
        if llama_cpp.LLAMA_TOKEN_NULL in parts:
            raise InputError(f"{self._name} needs tokens that this model lacks. {REMEDY}")
        return parts

    def encode(
        self, width: int, height: int, rgb: bytes, after_layer: Callable[[], None]
    ) -> Generator[States, None, None]:
        """Yields each chunk's rows. `after_layer` may run other passes, or raise to stop this."""
        if len(rgb) != 3 * width * height:  # mtmd would read beyond it
            raise PromptError("An image's data does not match its size. Attach it again.")
        mtmd = _bindings()
        with self._chunks(width, height, rgb) as chunks:
            for chunk in filter(_is_image, chunks):
                self._after_layer, self._interruption = after_layer, None
                self._set_encoding(on=True)
                status = mtmd.mtmd_encode_chunk(self._handle, chunk)
                self._set_encoding(on=False)
                if self._interruption:
                    raise self._interruption
                if status:
                    action = f"encode an image with {self._name}"
                    raise self._runtime.failure(action, "Try a smaller one.", DraftscopeError)
                shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self._width
                yield np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(self._handle), shape).copy()
                after_layer()  # some encoders do not name their layers

    def close(self) -> None:
        _bindings().mtmd_free(self._handle)

    def _set_encoding(self, *, on: bool) -> None:
        """An encoder has kernels of its own, which no language model's pass may get."""
        if self._runtime.kernels:
            self._runtime.kernels.set_encoding(on=on)

    def _see(self, tensor: int, is_asking: bool, _user_data: object) -> bool:
        """ggml asks where to pause, and in each pause whether to go on."""
        if is_asking:
            name: bytes = libraries().call("ggml_get_name", ctypes.c_char_p, POINTER(tensor))
            return name.startswith(LAYER_OUTPUT)
        try:
            if not self._interruption:
                self._set_encoding(on=False)
                self._after_layer()
                self._set_encoding(on=True)
        except BaseException as interruption:  # ctypes would print it, and go on
            self._interruption = interruption
        return not self._interruption

    @contextmanager
    def _chunks(self, width: int, height: int, rgb: bytes | None) -> Iterator[list[Any]]:
        mtmd = _bindings()
        pixels = ctypes.cast(ctypes.c_char_p(rgb), ctypes.POINTER(ctypes.c_uint8))
        bitmap, chunks = mtmd.mtmd_bitmap_init(width, height, pixels), mtmd.mtmd_input_chunks_init()
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(marker, len(marker), False, True)
        bitmaps = (ctypes.c_void_p * 1)(bitmap)
        try:
            if mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), bitmaps, 1):
                action = f"prepare an image of {width} × {height} pixels"
                raise self._runtime.failure(action, "Try one of a more usual shape.", PromptError)
            count = mtmd.mtmd_input_chunks_size(chunks)
            yield [mtmd.mtmd_input_chunks_get(chunks, index) for index in range(count)]
        finally:
            mtmd.mtmd_input_chunks_free(chunks)
            mtmd.mtmd_bitmap_free(bitmap)

    def _shape(self, chunk: Any) -> ChunkShape:
        mtmd = _bindings()
        tokens = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
        cells = mtmd.mtmd_input_chunk_get_n_tokens(chunk)

        def positions(start: int) -> NDArray[np.int32]:
            found = (mtmd.mtmd_image_tokens_get_decoder_pos(tokens, start, n) for n in range(cells))
            return np.array([(at.t, at.y, at.x, at.z) for at in found], np.int32)

        offsets = positions(0)
        is_causal = not mtmd.mtmd_decode_use_non_causal(self._handle, chunk)
        taken = mtmd.mtmd_input_chunk_get_n_pos(chunk)
        return ChunkShape(cells, taken, is_causal, offsets, positions(1) - offsets)


@cache
def _bindings() -> Any:
    """Importing them loads the library, which a chat without images never needs."""
    try:
        from llama_cpp import mtmd_cpp
    except (OSError, RuntimeError) as error:
        raise DraftscopeError(NO_LIBRARY) from error
    return mtmd_cpp


def _is_image(chunk: Any) -> bool:
    mtmd = _bindings()
    return bool(mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_IMAGE)
