"""The stored requests, as the window lists them after a restart."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from ..client.handle import Ended
from ..protocol.errors import DraftscopeError
from ..protocol.provenance import Served
from ..runs.opening import open_session
from ..runs.served import served_sizes
from ..system.progress import Monitor
from .traffic import Exchange

MOST_BYTES = 20_000_000  # an agent's requests are large, and all that is listed stays in memory


def stored_exchanges(before: float, most: int, monitor: Monitor) -> list[Exchange]:
    """The latest that were stored before this time, oldest first. Damaged ones are left out."""
    found, room_bytes = list[Exchange](), MOST_BYTES
    for path, size in reversed(served_sizes().items()):
        monitor.check()
        if len(found) == most:
            break
        with suppress(DraftscopeError, OSError, ValueError):
            if size <= room_bytes and path.stat().st_mtime <= before:
                room_bytes -= size
                found.insert(0, _exchange_in(path))
    return sorted(found, key=lambda exchange: exchange.arrived)


def _exchange_in(path: Path) -> Exchange:
    run, *_ = open_session(path).runs
    arrived = datetime.fromisoformat(run.started.started_at).astimezone().replace(tzinfo=None)
    return Exchange(run.provenance.served or Served("", ""), arrived, run, Ended())
