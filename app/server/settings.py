"""The server's stored settings."""

from pathlib import Path

from ..system import paths
from ..system.store import Stored
from ..system.writing import explaining_write_errors

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080  # as llama-server's, which clients assume
KEY_VARIABLE = "DRAFTSCOPE_API_KEY"
DEFAULT_MEGABYTES = 200
DEFAULT_PARALLEL = 4


def address_of(host: str, port: int) -> str:
    """The URL at which a client on this machine reaches the server."""
    host = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class ServerSettings(Stored, kw_only=True):
    """The Server page's settings. The `serve` command reads only those for storage."""

    FILE = "server.json"
    is_on: bool = False
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    key: str = ""
    allowed: tuple[str, ...] = ()  # further Hosts and Origins
    store: bool = True
    store_megabytes: int = DEFAULT_MEGABYTES
    parallel: int = DEFAULT_PARALLEL
    target: str | None = None  # None until it first starts, when it takes the chat's
    any_model: bool = False

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(name for name in self.allowed if "://" not in name)

    @property
    def origins(self) -> tuple[str, ...]:
        return tuple(name for name in self.allowed if "://" in name or name == "*")

    def save(self, path: Path | None = None) -> None:
        """Restricts the file to its owner before the key is written to it."""
        path = path or paths.home() / self.FILE
        if not path.exists():
            Stored.save(ServerSettings(), path)
        with explaining_write_errors(path):
            path.chmod(0o600)
        Stored.save(self, path)
