"""The server: `draftscope serve` in a process of its own, or on a thread."""

import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anthropic
import httpx2
import openai
import psutil

from app.client.service import EngineClient
from app.protocol.requests import Setup
from app.protocol.settings import Options, Placement
from app.runs.opening import open_session
from app.runs.served import ServedStore, served_sizes
from app.server import serving as server_loop
from app.server.guards import Access
from app.server.models import Defaults, Offering
from app.server.traffic import Exchange, Listening
from app.system.progress import Monitor

from .running import COMMAND, has_ended, wait_until

HI = [{"role": "user", "content": "Hi"}]


@dataclass
class RunningServer:
    process: subprocess.Popen
    log: Path
    address: str
    sdk: openai.OpenAI
    http: httpx2.Client
    was_killed: bool = False

    def chat(self, prompt="Hi", **fields):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self.sdk.chat.completions.create(model="any", messages=messages, **fields)

    def anthropic(self, **options):
        return anthropic_for(self.address, **options)

    def events(self, route, **body):
        """Streams a request, and returns its events parsed. "[DONE]" stays a string."""
        text = self.http.post(route, json=body | {"stream": True}).raise_for_status().text
        found = re.findall("^data: (.*)$", text, re.MULTILINE)
        return [data if data == "[DONE]" else json.loads(data) for data in found]

    def lines(self, count):
        """Waits until `count` requests have ended, and returns the log's line for each."""
        wait_until(lambda: self.log.read_text().partition("Ready at")[2].count("\n") > count)
        return self.log.read_text().partition("Ready at")[2].splitlines()[1:]

    def wait_until_idle(self):
        """Between requests the engine probes its target, and lets its draft catch up."""
        wait_until(lambda: self.engine.cpu_percent(0.7) < 5, 600)

    def kill(self) -> None:
        """SIGKILL for the server and its engine, so that neither can save anything."""
        engine = self.engine
        engine.kill()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: has_ended(engine.pid))
        self.was_killed = True

    @property
    def engine(self):
        children = psutil.Process(self.process.pid).children()
        return max(children, key=lambda child: child.memory_info().rss)

    def stored_runs(self, count):
        """Waits until `count` requests have ended, and returns the stored runs in order."""
        self.lines(count)
        return [open_session(path).runs[0] for path in served_sizes()]


def sdk_for(address, key="none"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0, http_client=direct)


def anthropic_for(address, **options):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    options = options or {"api_key": "none"}
    return anthropic.Anthropic(base_url=address, max_retries=0, http_client=direct, **options)


@dataclass
class ServerInProcess:
    client: EngineClient
    exchanges: dict
    address: str = ""

    @property
    def socket_address(self):
        return "127.0.0.1", int(self.address.rpartition(":")[2])

    @property
    def statuses(self):
        return [exchange.status for exchange in list(self.exchanges.values())]


@contextmanager
def serving_in_process(target, parallel=4, **placement):
    """For a test that shortens the server's time limits, or that reaches for its engine."""
    setup = Setup(target=str(target), placement=Placement(threads=1, **placement))
    offering = Offering(lambda _: Defaults(setup, Options()), lambda: False)
    access, monitor, ready = Access(port=0), Monitor(), threading.Event()
    store = ServedStore(is_on=False, megabytes=1)

    def run():
        listener = server_loop.listen(access)
        for news in server_loop.serve(listener, access, client, offering, store, parallel, monitor):
            if not isinstance(news, Listening):
                server.exchanges.setdefault(news.number, Exchange(news.served)).apply(news.event)
            elif news.is_ready:
                server.address = news.address
                ready.set()

    with closing(EngineClient()) as client, ThreadPoolExecutor(1) as thread:
        server = ServerInProcess(client, {})
        running = thread.submit(run)
        try:
            wait_until(lambda: ready.is_set() or running.done())
            with httpx2.Client(base_url=server.address, timeout=60, trust_env=False) as http:
                yield server, http
        finally:
            monitor.cancel.set()
            running.result()


@contextmanager
def serving(*arguments, key="", program=COMMAND, **environment):
    command = [*program, "serve", "--port", "0", *map(str, arguments), "--api-key", key]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, env=os.environ | environment)
        try:
            wait_until(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, 600)
            assert process.poll() is None, log.read_text()
            address = re.search(r"Ready at (\S+)/v1", log.read_text())[1]
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            http = httpx2.Client(base_url=address, headers=headers, timeout=600, trust_env=False)
            with http, sdk_for(address, key or "none") as sdk:
                yield (server := RunningServer(process, log, address, sdk, http))
        finally:
            # Windows cannot send Ctrl-C to one process alone.
            process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
            status = process.wait(30)
        assert "Traceback" not in log.read_text(), log.read_text()
        assert status == 130 or server.was_killed or os.name == "nt", log.read_text()
