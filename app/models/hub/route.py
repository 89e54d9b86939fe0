"""Proxies and TLS certificates: checks their settings, and explains a failed connection."""

import os
import re
import ssl
from collections.abc import Callable
from urllib.request import getproxies, proxy_bypass

import httpx2
from huggingface_hub import constants
from socksio import SOCKSError

from ...protocol.errors import DraftscopeError

NO_CONNECTION = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.UnsupportedProtocol,
    httpx2.ProxyError,
    SOCKSError,  # httpx2 lets this through, for a proxy that speaks something else
)
PROXY_FORM = "Write it as http://USER:PASSWORD@HOST:PORT or socks5://HOST:PORT."
TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")  # in httpx2's order


def configured(make_client: Callable[[], httpx2.Client]) -> httpx2.Client:
    """Makes the client, and names a bad setting. httpx2 fails on one even if it would not apply."""
    for name, address in _proxy_variables().items():
        # GNOME writes socks:// for SOCKS 5.
        os.environ[name] = address = re.sub("^socks://", "socks5://", address)
        try:
            httpx2.Proxy(address if "://" in address else f"http://{address}")
        except (ValueError, httpx2.InvalidURL):
            shown = _without_credentials(address)
            raise DraftscopeError(
                f"The proxy {shown} in {name} cannot be used. {PROXY_FORM} Or unset it."
            ) from None
    try:
        return make_client()
    except OSError as error:
        cause = "it holds no certificates" if isinstance(error, ssl.SSLError) else error.strerror
        raise DraftscopeError(
            f"{_trust_store()} could not be read ({cause}). Point it at a PEM file, or unset it."
        ) from None


def why_unreachable(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = (
            "If your network inspects traffic, set SSL_CERT_FILE to its authority's PEM file; "
            "otherwise check HF_ENDPOINT and this computer's clock."
        )
        reason = cause.verify_message.rstrip(".")
        return (
            f"The Hub's certificate is not trusted ({reason}), going by {_trust_store()}. {remedy}"
            + proxy_note()
        )
    if proxy := _proxy():
        refusal = (
            f" ({_without_credentials(str(error))[:80]})"
            if isinstance(error, httpx2.ProxyError)
            else ""
        )
        return (
            f"The Hub cannot be reached through the proxy {proxy}{refusal}. Check that it is "
            "running and its address and password are right, or unset it."
        )
    if isinstance(cause, ssl.SSLError):
        return (
            f"No secure connection could be made to the Hub ({cause.reason}). Check HF_ENDPOINT, "
            "and whether this network needs a sign-in or a proxy."
        )
    return (
        "The Hub cannot be reached, so you may be offline. Check the network connection (and "
        "HF_ENDPOINT, if set) and try again; local models still work."
    )


def proxy_note() -> str:
    return f" The request went through the proxy {proxy}." if (proxy := _proxy()) else ""


def _proxy() -> str | None:
    """Describes the proxy that requests to the Hub go through, and where it is set."""
    scheme, _, place = constants.ENDPOINT.partition("://")
    address = getproxies().get(scheme) or getproxies().get("all")
    if not address or proxy_bypass(place.partition("/")[0]):
        return None
    names = [name for name, value in _proxy_variables().items() if value == address]
    source = " and ".join(names) or "the system's settings"
    return f"{_without_credentials(address)}, set in {source}"


def _proxy_variables() -> dict[str, str]:
    """The variables in effect. https_proxy overrides HTTPS_PROXY, and NO_PROXY=* overrides all."""
    used = getproxies()
    if "*" in map(str.strip, used.get("no", "").split(",")):
        return {}
    wanted = {f"{scheme}_proxy": used.get(scheme) for scheme in ("http", "https", "all")}
    return {name: value for name, value in os.environ.items() if wanted.get(name.lower()) == value}


def _without_credentials(address: str) -> str:
    return re.sub(r"^(\w+://)?.*@", r"\1", address, flags=re.DOTALL)


def _trust_store() -> str:
    named = (f"{name} ({os.environ[name]})" for name in TRUST_VARIABLES if os.environ.get(name))
    return next(named, "the system's certificates")
