"""A real llama-server on loopback, given our own prompt tokens."""

import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2
import psutil

from ...gguf.model_file import open_model
from ...protocol.drafters import DRAFTERS
from ...protocol.errors import DraftscopeError, InputError
from ...protocol.events import Loaded, Progress
from ...protocol.requests import Setup
from ...protocol.settings import Options
from ...system.progress import Monitor
from ..configuration import LOOKUP_FLAGS, cache_flags, offload_flags
from .measurement import Reading
from .summary import PLAIN_PEER


def peer_flags(setup: Setup, loaded: Loaded, extra: list[str]) -> dict[str, list[str]]:
    """The command lines to compare against, by name."""
    target = loaded.target
    base = ["-m", setup.target, "-t", str(target.threads), "-c", str(target.context), "-np", "1"]
    if setup.placement.rpc:
        base += ["--rpc", ",".join(setup.placement.rpc)]
    base += ["-fa", "on", "--cache-ram", "0", *offload_flags(target), *cache_flags(target)]
    flags = {PLAIN_PEER: base}
    kinds = [DRAFTERS["head"].spec_type] if loaded.has_head else []
    if setup.draft and loaded.draft:
        base = [*base, "-md", setup.draft, "-ngld", str(loaded.draft.gpu_layers)]
        # llama-server has one draft context, so a draft takes the place of a built-in head.
        drafter = open_model(Path(setup.draft), or_head=True).profile.drafter
        kinds = [DRAFTERS[drafter or "model"].spec_type]
    if kinds:
        flags["llama-server, default draft"] = [*base, "--spec-type", *kinds]
    types = ",".join([*kinds, DRAFTERS["lookup"].spec_type])
    return flags | {"llama-server, tuned": [*base, "--spec-type", types, *LOOKUP_FLAGS, *extra]}


class Peer:
    def __init__(self, program: Path, flags: list[str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            port = placeholder.getsockname()[1]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the server)
        try:
            self._process = subprocess.Popen(
                [program, *flags, "--host", "127.0.0.1", "--port", str(port)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        except OSError as error:
            raise InputError(
                f"Could not start {program}: {error.strerror}. Give the path of llama-server, "
                "which packaging/build_peer.py builds."
            ) from error
        self._client = httpx2.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False
        )

    def wait_until_ready(self, monitor: Monitor) -> None:
        while self._process.poll() is None:
            monitor.update(Progress("Starting llama-server"))
            try:
                if self._client.get("/health", timeout=5).is_success:
                    return
            except httpx2.TransportError:
                pass
            time.sleep(0.1)
        raise self._failure()

    def measure(self, prompt_tokens: list[int], options: Options, monitor: Monitor) -> Reading:
        sampling = options.sampling
        body = {
            "prompt": prompt_tokens,
            "n_predict": options.max_tokens or -1,
            "stop": options.stop,
            "cache_prompt": False,
            "return_tokens": True,
            "seed": (sampling.seed or 0) % 2**31,
        } | {name: getattr(sampling, name) for name in sampling.__struct_fields__ if name != "seed"}

        def post() -> tuple[httpx2.Response, float]:
            began = time.perf_counter()
            response = self._client.post("/completion", json=body).raise_for_status()
            return response, 1000 * (time.perf_counter() - began)

        try:
            response, request_ms = monitor.wait_for(post)
        except httpx2.HTTPError as error:
            monitor.check()
            raise self._failure() from error
        answer = response.json()
        timings = answer["timings"]
        later_tokens, generation_ms = timings["predicted_n"] - 1, timings["predicted_ms"]
        return Reading(
            token_ids=answer["tokens"],
            tokens_per_second=1000 * later_tokens / generation_ms if generation_ms else 0.0,
            prompt_ms=timings["prompt_ms"],
            request_ms=request_ms,
            drafted=timings.get("draft_n", 0),
            accepted=timings.get("draft_n_accepted", 0),
            memory_bytes=psutil.Process(self._process.pid).memory_info().rss,
        )

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._client.close()
        self._log.close()

    def _failure(self) -> DraftscopeError:
        self._log.seek(0)
        last_lines = self._log.read().decode("utf-8", "replace").strip().splitlines()[-2:]
        return DraftscopeError(
            f"llama-server failed: {' '.join(last_lines) or 'it said nothing'}. Build it with "
            "packaging/build_peer.py, and check that it accepts this pair."
        )
