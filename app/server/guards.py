"""Who may call the server.

Any web page can post to localhost, and DNS rebinding gives it our origin under its own name. So
both Origin and Host are checked against lists, and off loopback there must be a key as well.
"""

import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from ..protocol.errors import InputError
from .refusals import RefusalError
from .settings import DEFAULT_HOST, DEFAULT_PORT, KEY_VARIABLE

DESKTOP_SCHEMES = ("app", "tauri", "vscode-file", "vscode-webview")  # no web page has these


@dataclass(frozen=True)
class Access:
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    key: str = field(default="", repr=False)
    hosts: tuple[str, ...] = ()  # further values of the Host header to accept
    origins: tuple[str, ...] = ()  # further values of the Origin header to accept

    def check(self) -> None:
        if not (self.key or _is_loopback(self.host)):
            raise InputError(
                f"Other machines could reach {self.host or 'every address'}, so the server needs a "
                f"key there. Set one (--api-key or {KEY_VARIABLE}), or use {DEFAULT_HOST}."
            )
        if not (self.key.isascii() and self.key.isprintable() and self.key == self.key.strip()):
            raise InputError(
                "A header cannot carry that key. Use ASCII, with no space at its ends."
            )
        for origin in self.origins:
            if origin != "*" and "://" not in origin:
                raise InputError(f"{origin!r} is no origin. Give one such as https://example.com.")
        if "*" in (*self.origins, *self.hosts) and not self.key:
            raise InputError("With *, any web page could call the server. Set a key as well.")

    def check_source(self, headers: Headers) -> None:
        host, origin = _host_of(f"//{headers.get('host', '')}"), headers.get("origin")
        names = {_host_of(name if "//" in name else f"//{name}") for name in self.hosts}
        is_public = not _is_loopback(self.host)
        if is_public:
            names |= {self.host.lower(), socket.gethostname().lower()}
        is_listed = host and (host in names or "*" in names)
        # DNS rebinding needs a name, so a bare IP address is safe to accept.
        if not (is_listed or _is_loopback(host) or (is_public and _ip_address(host))):
            raise RefusalError(
                f"The server does not answer to the name {host[:100]!r}. Call it by its address, "
                "or allow that name (--allow-host).",
                403,
            )
        if origin is not None and not self._allows_origin(origin.lower()):
            raise RefusalError(
                f"Pages from {origin[:100]!r} may not call the server. If you trust that origin, "
                "allow it (--allow-origin).",
                403,
            )

    def check_key(self, headers: Headers) -> None:
        if not self.key:
            return
        offered = [headers.get("x-api-key", "")]
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            offered.append(token.strip())
        if not any(secrets.compare_digest(key.encode(), self.key.encode()) for key in offered):
            message = "The API key is missing or wrong. Send the server's, as a Bearer token."
            raise RefusalError(message, 401, code="invalid_api_key")

    def _allows_origin(self, origin: str) -> bool:
        listed = {allowed.lower().rstrip("/") for allowed in self.origins}
        is_desktop = origin.partition("://")[0] in DESKTOP_SCHEMES
        return bool(listed & {origin, "*"}) or is_desktop or _is_loopback(_host_of(origin))


def _host_of(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or ""
    return ""


def _ip_address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def _is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"
