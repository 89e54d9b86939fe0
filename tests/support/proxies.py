"""Proxies and a TLS server, on loopback."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(handle):
    """Yields the port on which `handle` gets each connection."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def answering(reply):
    def handle(client):
        client.recv(65536)
        client.sendall(reply)

    return handle


def socks5(ports):
    """Relays to IPv4 loopback alone, and notes each port that was asked for."""

    def handle(client):
        client.recv(99)  # the greeting
        client.sendall(b"\5\0")  # version 5, no authentication
        ports.append(int.from_bytes(client.recv(99)[-2:]))  # a CONNECT request ends with its port
        with socket.create_connection(("127.0.0.1", ports[-1])) as server:
            client.sendall(b"\5\0\0\1" + bytes(6))  # succeeded, bound to 0.0.0.0:0
            other = {client: server, server: client}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)

    return handle


def self_signed(folder, reply):
    """A handler that answers over TLS, and its certificate's file."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def handle(client):
        with context.wrap_socket(client, server_side=True) as secure:
            answering(reply)(secure)

    return handle, certificate
