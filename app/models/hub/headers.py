"""Reads a GGUF's header from the Hub, without the weights behind it."""

from functools import partial

from ...gguf.header import Header, HeaderCutShortError, HeaderError, parse_header
from ...gguf.model_file import UnusableModelError, require_model
from ...gguf.projector_file import ProjectorFile
from ...system.progress import Monitor
from .repository import RemoteFile, RemoteModel

FIRST_READ_BYTES = 2**20
GROWTH = 3


def fetch_header(model: RemoteModel, monitor: Monitor, *, or_head: bool = False) -> Header:
    """The first shard's header, with the tensors of all shards."""
    try:
        header, *others = (_header_of(shard, monitor) for shard in model.shards)
    except HeaderError as error:
        problem = f"It is not a valid GGUF file: {error}. Choose another."
        raise UnusableModelError(model.name, problem) from error
    header.tensors += [tensor for other in others for tensor in other.tensors]
    require_model(header, model.name, or_head=or_head)
    return header


def fetch_projector(file: RemoteFile, monitor: Monitor) -> ProjectorFile | None:
    """None for a file that is no projector of images."""
    try:
        return ProjectorFile.of(_header_of(file, monitor), file.size_bytes, file.name)
    except (HeaderError, UnusableModelError):
        return None


def _header_of(file: RemoteFile, monitor: Monitor) -> Header:
    """Fetches ever more of the file, until the header parses or passes the parser's size limit."""
    data, wanted = bytearray(), FIRST_READ_BYTES
    while True:
        if len(data) < (end := min(wanted, file.size_bytes)):
            for offset, block in monitor.follow(partial(file.blocks, len(data), end)):
                data[offset:] = block[: end - offset]
        try:
            return parse_header(bytes(data[:end]))
        except HeaderCutShortError:
            if end < wanted:
                raise
        wanted *= GROWTH
