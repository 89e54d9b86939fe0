"""Reads a GGUF header, with every length bounded.

The gguf package's reader needs seconds and hundreds of MB for a large vocabulary.
"""

import math
import mmap
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 128_000_000
MAX_KEYS = 100_000
MAX_TENSORS = 200_000
MAX_STRINGS = 2_500_000  # over all arrays; the largest vocabularies with merges have under a third
MAX_DIMENSIONS = 4
DEFAULT_ALIGNMENT = 32

_SCALARS = {
    kind: struct.Struct(f"<{code}")
    for kind, code in zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True)
}
_U32, _STRING, _ARRAY, _U64 = 4, 8, 9, 10


class HeaderError(ValueError):
    """The bytes are not a GGUF header. The message says why."""


class HeaderCutShortError(HeaderError):
    """The header goes on beyond the bytes at hand."""


@dataclass(frozen=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...]
    ggml_type: int
    offset: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


@dataclass
class Header:
    values: dict[str, Any] = field(default_factory=dict)
    tensors: list[TensorInfo] = field(default_factory=list)
    data_offset: int = 0

    def text(self, key: str) -> str:
        value = self.values.get(key)
        return value.decode("utf-8", "replace") if isinstance(value, bytes) else ""

    def number(self, key: str, default: int = 0) -> int:
        value = self.values.get(key)
        return value if isinstance(value, int) else default

    def strings(self, key: str) -> list[bytes]:
        value = self.values.get(key)
        return value if isinstance(value, list) else []

    def numbers(self, key: str) -> list[int]:
        """A key that may hold one whole number, or one for each layer or token."""
        value = self.values.get(key)
        if isinstance(value, memoryview) and value.format not in "fd":
            return value.tolist()
        return [value] if isinstance(value, int) else []

    @property
    def architecture(self) -> str:
        return self.text("general.architecture")

    def own(self, key: str, default: int = 0) -> int:
        """A number under the architecture's prefix: "block_count" reads "llama.block_count"."""
        return self.number(f"{self.architecture}.{key}", default)


def read_header(path: Path) -> Header:
    length = min(path.stat().st_size, MAX_HEADER_BYTES)  # a mapping counts against `ulimit -v`
    with path.open("rb") as file, mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ) as data:
        return parse_header(data)


def parse_header(data: bytes | mmap.mmap) -> Header:
    """`data` may be just the start of a file."""
    reader = _Reader(data)
    if reader.take(4) != MAGIC:
        raise HeaderError("it does not start with GGUF's signature")
    version = reader.scalar(_U32)
    if version not in (2, 3):
        raise HeaderError(f"its GGUF version is {version}, and llama.cpp reads 2 and 3")
    tensor_count = reader.count(MAX_TENSORS, "tensors")
    header = Header()
    for _ in range(reader.count(MAX_KEYS, "keys")):
        key = reader.string().decode("utf-8", "replace")
        header.values[key] = reader.value(reader.scalar(_U32))
    header.tensors = [reader.tensor() for _ in range(tensor_count)]
    alignment = header.number("general.alignment", DEFAULT_ALIGNMENT)
    if alignment <= 0:
        raise HeaderError(f"its alignment is {alignment}")
    padding = -reader.position % alignment
    header.data_offset = reader.position + padding
    return header


class _Reader:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self._strings_left = MAX_STRINGS
        self.position = 0

    def take(self, count: int) -> bytes:
        start, end = self.position, self.position + count
        if end > MAX_HEADER_BYTES:
            raise HeaderError(f"it claims a header of more than {MAX_HEADER_BYTES // 10**6} MB")
        if end > len(self._data):
            raise HeaderCutShortError("it ends inside its header")
        self.position = end
        return self._data[start:end]

    def scalar(self, kind: int) -> Any:
        layout = self._layout(kind)
        return layout.unpack(self.take(layout.size))[0]

    def count(self, limit: int, what: str) -> int:
        count: int = self.scalar(_U64)
        if count > limit:
            raise HeaderError(f"it claims an absurd number of {what} ({count:,})")
        return count

    def string(self) -> bytes:
        return self.take(int.from_bytes(self.take(8), "little"))

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.scalar(kind)
        kind = self.scalar(_U32)
        if kind == _STRING:
            count = self.count(self._strings_left, "strings")
            self._strings_left -= count
            return self._strings(count)
        layout = self._layout(kind)
        code: Any = layout.format[1]
        return memoryview(self.take(self.count(MAX_STRINGS, "numbers") * layout.size)).cast(code)

    def _strings(self, count: int) -> list[bytes]:
        """`string` inlined into a loop, for speed: a vocabulary has several hundred thousand."""
        data, at, length_at = self._data, self.position, _SCALARS[_U64].unpack_from
        limit, strings = min(len(data), MAX_HEADER_BYTES), []
        for _ in range(count):
            if at + 8 > limit or (end := at + 8 + length_at(data, at)[0]) > limit:
                self.position = at
                self.string()  # raises, with the reason
            strings.append(data[at + 8 : end])
            at = end
        self.position = at
        return strings

    def tensor(self) -> TensorInfo:
        name = self.string().decode("utf-8", "replace")
        dimensions = self.scalar(_U32)
        if dimensions > MAX_DIMENSIONS:
            raise HeaderError(f"it claims a tensor of {dimensions:,} dimensions")
        shape = tuple(self.count(2**40, "tensor rows") for _ in range(dimensions))
        return TensorInfo(name, shape, self.scalar(_U32), self.scalar(_U64))

    @staticmethod
    def _layout(kind: int) -> struct.Struct:
        if kind not in _SCALARS:
            raise HeaderError(f"it holds a value of the unknown type {kind}")
        return _SCALARS[kind]
