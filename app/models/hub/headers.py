"""Reads a GGUF's header from the Hub, without the weights behind it."""

import httpx2

from ...gguf.header import Header, HeaderCutShortError, HeaderError, parse_header
from ...gguf.model_file import UnusableModelError, require_model
from ...system.progress import Monitor
from .repository import RemoteFile, RemoteModel

FIRST_READ_BYTES = 2**20
GROWTH = 3


def fetch_header(model: RemoteModel, monitor: Monitor, *, or_head: bool = False) -> Header:
    """With the tensors of every shard."""
    try:
        header, *others = (_header_of(shard, monitor) for shard in model.shards)
    except HeaderError as error:
        problem = f"It is not a valid GGUF file: {error}. Choose another."
        raise UnusableModelError(model.name, problem) from error
    header.tensors += [tensor for other in others for tensor in other.tensors]
    require_model(header, model.name, or_head=or_head)
    return header


def _header_of(file: RemoteFile, monitor: Monitor) -> Header:
    """The parser's own limit ends the growth."""
    data, wanted = b"", FIRST_READ_BYTES
    while True:
        data = monitor.wait_for(lambda: _extended(file, data, min(wanted, file.size_bytes)))  # noqa: B023
        try:
            return parse_header(data)
        except HeaderCutShortError:
            if len(data) < wanted:
                raise
        wanted *= GROWTH


def _extended(file: RemoteFile, start: bytes, length: int) -> bytes:
    if length <= len(start):
        return start
    with file.open(len(start), length) as response:
        # A server that ignores Range sends everything, so stop listening once there is enough.
        data = bytearray(start if response.status_code == httpx2.codes.PARTIAL_CONTENT else b"")
        for block in response.iter_bytes():
            data += block
            if len(data) >= length:
                break
    return bytes(data[:length])
