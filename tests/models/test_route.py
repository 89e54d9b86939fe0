"""Proxies and certificates are used, or named as the cause."""

import os
import shutil
import socket

import pytest

from tests.support.proxies import answering, self_signed, serving, socks5
from tests.support.running import draftscope

SEARCH = ("models", "search", "anything")
NOTHING_FOUND = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n[]"
WANTS_PASSWORD = b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(autouse=True)
def direct(hub, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
def dead_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize("scheme", ["socks5", "socks5h", "socks"])
def test_a_socks_proxy_is_used(hub, scheme):
    hub.add("maker/model", {"a.gguf": b"content"})
    with serving(socks5(ports := [])) as port:
        job = ("models", "download", "maker/model", "a.gguf")
        path = draftscope(*job, ALL_PROXY=f"{scheme}://127.0.0.1:{port}").stdout.strip()
    assert os.path.getsize(path) == len(b"content")
    assert len(set(ports)) == 2  # the Hub and its storage


@pytest.mark.parametrize("scheme", ["socks5", "http", "socks4"])
def test_a_proxy_that_is_down_or_unknown_is_named_without_its_password(dead_port, scheme):
    proxy = f"{scheme}://me:secret@127.0.0.1:{dead_port}"
    errors = draftscope(*SEARCH, status=1, ALL_PROXY=proxy).stderr
    assert f"proxy {scheme}://127.0.0.1:{dead_port}" in errors
    assert "ALL_PROXY" in errors
    assert "secret" not in errors


@pytest.mark.parametrize(
    ("scheme", "hub_scheme", "cause"),
    [("http", "http", "password"), ("http", "https", "407"), ("socks5", "http", "is running")],
)
def test_a_proxy_that_refuses_is_named(hub, scheme, hub_scheme, cause):
    with serving(answering(WANTS_PASSWORD)) as port:
        variables = {"HF_ENDPOINT": hub.url.replace("http", hub_scheme)}
        variables["all_proxy"] = f"{scheme}://127.0.0.1:{port}"
        errors = draftscope(*SEARCH, status=1, **variables).stderr
    assert cause in errors
    assert (
        "ALL_PROXY" if os.name == "nt" else "all_proxy"
    ) in errors  # Windows keeps names in capitals


def test_a_proxy_that_is_bypassed_is_not_blamed(dead_port):
    place = f"http://127.0.0.1:{dead_port}"
    variables = {"HF_ENDPOINT": place, "ALL_PROXY": place, "NO_PROXY": "127.0.0.1"}
    errors = draftscope(*SEARCH, status=1, **variables).stderr
    assert "offline" in errors
    assert "proxy" not in errors


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_an_untrusted_certificate_is_named_and_the_remedy_works(tmp_path):
    handle, certificate = self_signed(tmp_path, NOTHING_FOUND)
    with serving(handle) as port:
        endpoint = f"https://127.0.0.1:{port}"
        errors = draftscope(*SEARCH, status=1, HF_ENDPOINT=endpoint).stderr
        assert "certificate is not trusted (self" in errors
        assert "SSL_CERT_FILE" in errors
        draftscope(*SEARCH, HF_ENDPOINT=endpoint, SSL_CERT_FILE=str(certificate))


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("text", "no certif")])
def test_a_bad_certificate_file_is_named(tmp_path, name, cause):
    (tmp_path / "text").write_text("Hi")
    errors = draftscope(*SEARCH, status=1, SSL_CERT_FILE=str(tmp_path / name)).stderr
    assert f"SSL_CERT_FILE ({tmp_path / name})" in errors
    assert cause in errors
