"""A target's projector, which is loaded at the first image, and the images that it has encoded."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..decoding.image_layout import ImageLayout, ImageSpan, Insertion
from ..gguf.model_file import identify
from ..llama.context import ImageRows, States
from ..llama.model import Model
from ..llama.projector import ChunkShape, ImagePart, Projector
from ..protocol.errors import PromptError
from ..protocol.events import Emit, Progress
from ..protocol.images import Image
from ..system.images import rgb_of
from ..system.paths import modified_at
from .scheduler import Scheduler

# Guessed. The prompt cache spares most encoding. These rows are for an image that comes again
# after other text, and they hold a dozen screenshots of a large model's.
KEPT_ROWS_BYTES = 256_000_000
KEPT_SHAPES = 64


class Vision:
    def __init__(self, path: Path, target: Model, scheduler: Scheduler) -> None:
        self._path, self._target, self._scheduler = path, target, scheduler
        self._projector: Projector | None = None
        self.name, fingerprint = identify(path)
        self._identity = f"{fingerprint} {modified_at(path)} ".encode()
        self._parts: dict[tuple[int, int], list[ImagePart]] = {}  # by width and height
        self._rows: dict[bytes, list[States]] = {}  # by key, the least recently used first
        self._is_encoding = False

    def parts(self, image: Image) -> list[ImagePart]:
        if (size := (image.width, image.height)) not in self._parts:
            if len(self._parts) >= KEPT_SHAPES:
                self._parts.clear()
            self._parts[size] = parts = self._loaded().parts(*size)
            for shape in _shapes(parts):
                if not shape.is_causal and shape.cells > self._target.ctx.most_tokens:
                    del self._parts[size]
                    raise PromptError(
                        f"This model reads an image in one pass, and {shape.cells:,} tokens are "
                        "too many for one. Make the image smaller, or raise the context."
                    )
        return self._parts[size]

    def token_count(self, image: Image) -> int:
        return token_count(self.parts(image))

    def key(self, image: Image) -> bytes:
        """From its data: its id may come from a session that somebody has edited."""
        digest = hashlib.blake2b(self._identity + f"{image.width} {image.height}".encode())
        digest.update(image.data)
        return digest.digest()

    def rows(self, image: Image, key: bytes, emit: Emit) -> tuple[list[States], float]:
        """Those of each chunk, and the milliseconds that encoding them took."""
        while self._is_encoding and key not in self._rows:  # mtmd runs one graph at a time
            self._scheduler.wait_while(lambda: self._is_encoding)
        rows, encoder_ms = self._rows.pop(key, None), 0.0
        if rows is None:
            began = time.perf_counter()
            rows = self._encode(image, emit)
            encoder_ms = 1000 * (time.perf_counter() - began)
        while self._rows and _size(rows, *self._rows.values()) > KEPT_ROWS_BYTES:
            del self._rows[next(iter(self._rows))]
        self._rows[key] = rows
        return rows, encoder_ms

    def forget_images(self) -> None:
        self._rows.clear()

    def unload(self) -> None:
        """The next image loads it again, with the target's threads as they are then."""
        if self._projector:
            self._projector.close()
        self._projector = None

    def _loaded(self) -> Projector:
        if not self._projector:
            weights, info = self._target.weights, self._target.info
            weights.use_kernels()
            self._projector = Projector(
                weights.runtime, self._path, weights.handle, info.threads, use_gpu=info.uses_gpu
            )
        return self._projector

    def _encode(self, image: Image, emit: Emit) -> list[States]:
        """Other replies get a pass after each of the encoder's layers."""
        use_kernels, rows = self._target.weights.use_kernels, list[States]()
        tiles = len(_shapes(self.parts(image)))

        def after_layer() -> None:
            self._scheduler.pause()
            use_kernels()

        self._is_encoding = True
        try:
            emit(Progress("Encoding the image", 0, tiles if tiles > 1 else 0))
            use_kernels()
            chunks = self._loaded().encode(image.width, image.height, rgb_of(image), after_layer)
            with closing(chunks):
                for chunk in chunks:
                    rows.append(chunk)
                    emit(Progress("Encoding the image", len(rows), tiles))
        finally:
            self._is_encoding = False
        return rows


class PromptImages:
    """One request's images: where they lie, and their rows for the passes that the cache lacks."""

    def __init__(
        self, vision: Vision, images: Sequence[Image], places: Sequence[tuple[int, int]], emit: Emit
    ) -> None:
        """`places` are a rendered prompt's."""
        self._vision, self._images, self._emit = vision, images, emit
        self._keys = [vision.key(image) for image in images]
        self.encoder_ms = 0.0
        insertions, spans, added = [], [], 0
        for place, number in places:
            tokens, chunk = list[int](), 0
            for part in vision.parts(images[number]):
                if isinstance(part, ChunkShape):
                    start = place + added + len(tokens)
                    spans.append(
                        ImageSpan(start, start + part.cells, part.positions, number, chunk)
                    )
                    tokens += [_cell_token(self._keys[number], chunk)] * part.cells
                    chunk += 1
                else:
                    tokens.append(part)
            insertions.append(Insertion(place, tokens))
            added += len(tokens)
        self.layout = ImageLayout(insertions, spans)

    def rows_of(self, span: ImageSpan) -> ImageRows:
        image = self._images[span.image]
        rows, encoder_ms = self._vision.rows(image, self._keys[span.image], self._emit)
        self.encoder_ms += encoder_ms
        shape = _shapes(self._vision.parts(image))[span.chunk]
        positions = shape.positions_from(self.layout.position_of(span.start))
        return ImageRows(rows[span.chunk], positions, shape.is_causal)


def token_count(parts: Sequence[ImagePart]) -> int:
    return sum(part.cells if isinstance(part, ChunkShape) else 1 for part in parts)


def _shapes(parts: Sequence[ImagePart]) -> list[ChunkShape]:
    return [part for part in parts if isinstance(part, ChunkShape)]


def _cell_token(key: bytes, chunk: int) -> int:
    """62 bits of hash: the prompt cache stores tokens as signed numbers of 64."""
    digest = hashlib.blake2b(key + str(chunk).encode(), digest_size=8).digest()
    return -1 - (int.from_bytes(digest) >> 2)


def _size(*images: list[States]) -> int:
    return sum(chunk.nbytes for rows in images for chunk in rows)
