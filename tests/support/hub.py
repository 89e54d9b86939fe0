"""The Hugging Face Hub's routes on loopback, with its storage on a second port."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class MockHub:
    def __init__(self):
        self.repositories, self.details = {}, {}
        self.requests, self.storage_requests = [], []
        self.token = None  # what a gated repository wants
        self.rate_limited = self.ignores_range = self.corrupts = False
        self.rate_headers = {"Retry-After": "90"}
        self.is_mirror = False  # a mirror lists files without sizes or hashes
        self.drop_after = None  # close the connection after this many bytes of each response
        self.hold_after = None  # pause after this many bytes, until `release` is set
        self.release = threading.Event()
        self._hashes = {}
        self._servers = [self._serve(self._answer_api), self._serve(self._answer_storage)]
        self.url, self._storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

    def add(self, repository, files, **details):
        self.repositories[repository], self.details[repository] = files, details
        for name, content in files.items():
            self._hashes[repository, name] = hashlib.sha256(content).hexdigest()

    def close(self):
        self.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    answer(self)

            def do_HEAD(self):
                answer(self)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    def _answer_api(self, call):
        self.requests.append((call.path, dict(call.headers)))
        address = urlsplit(call.path)
        path, query = unquote(address.path), parse_qs(address.query)
        if self.rate_limited:
            return _send(call, 429, self.rate_headers)
        if path == "/api/models":
            words = query.get("search", [""])[0].lower().split()
            found = [name for name in self.repositories if all(w in name.lower() for w in words)]
            return _send_json(call, [{"id": name, **self.details[name]} for name in found])
        route = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/resolve/[^/]+/(.+))?", path)
        repository, name = route.groups() if route else (None, None)
        if repository not in self.repositories:
            return _send(call, 401, {"X-Error-Code": "RepoNotFound"})
        if name is None:
            return _send_json(call, self._info(repository))
        allowed = self.token and call.headers["Authorization"] == f"Bearer {self.token}"
        if self.details[repository].get("gated") and not allowed:
            return _send(call, 401, {"X-Error-Code": "GatedRepo"})
        if call.command == "HEAD":
            headers = {"ETag": f'"{self._hashes[repository, name]}"', "X-Repo-Commit": COMMIT}
            return _send(call, 200, headers, length=len(self.repositories[repository][name]))
        return _send(
            call, 302, {"Location": f"{self._storage_url}/{quote(f'{repository}/{name}')}"}
        )

    def _info(self, repository):
        siblings = []
        for name, content in self.repositories[repository].items():
            lfs = {
                "size": len(content),
                "sha256": self._hashes[repository, name],
                "pointerSize": 134,
            }
            sizes = {} if self.is_mirror else {"size": len(content), "lfs": lfs}
            siblings.append({"rfilename": name, **sizes})
        return {"id": repository, "sha": COMMIT, "siblings": siblings, **self.details[repository]}

    def _answer_storage(self, call):
        self.storage_requests.append(dict(call.headers))
        owner, model, name = unquote(call.path)[1:].split("/", 2)
        whole = memoryview(self.repositories[f"{owner}/{model}"][name])
        if self.corrupts:
            whole = bytes(whole[:-1]) + bytes([whole[-1] ^ 1])
        status, headers, body = 200, {}, whole
        if call.headers["Range"] and not self.ignores_range:
            start, last = call.headers["Range"].removeprefix("bytes=").split("-")
            status, body = 206, whole[int(start) : int(last) + 1 if last else None]
            headers = {"Content-Range": f"bytes {start}-{int(start) + len(body) - 1}/{len(whole)}"}
        pause = self.hold_after
        _send(call, status, headers, body[: self.drop_after or pause], len(body))
        if pause is not None and self.release.wait(60):
            call.wfile.write(body[pause:])


def _send_json(call, value):
    _send(call, 200, {"Content-Type": "application/json"}, json.dumps(value).encode())


def _send(call, status, headers, body=b"", length=None):
    call.send_response(status)
    for name, value in {**headers, "Content-Length": length or len(body)}.items():
        call.send_header(name, value)
    call.end_headers()
    call.wfile.write(body)
