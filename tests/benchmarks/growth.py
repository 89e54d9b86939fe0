"""Time and memory at a large usual size, at ten times that, and past each limit.

python -m tests.benchmarks.growth
"""

import multiprocessing
import os
import struct
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from app.chat.template import ChatTemplate
from app.experiments.prompts import read_prompts
from app.gguf.header import HeaderError, read_header
from app.protocol.errors import InputError
from app.protocol.requests import MAX_PROMPT_BYTES, Message
from app.runs.opening import open_session
from app.runs.session import Session
from app.system.reading import read_text
from tests.support.made_up import made_up_events


def header(count):
    start = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + struct.pack("<IIQ", 9, 8, count)
    return start + (struct.pack("<Q", 6) + b"tokens") * count


def session(tokens):
    events = (Session().header, *made_up_events("word " * min(tokens, 100_000)))
    return b"".join(msgspec.json.encode(event) + b"\n" for event in events)


def render(path):
    ChatTemplate(path.read_text(), "", "").render([Message("user", "Hi")])


CASES = {
    "header strings": (header, read_header, 200_000, 3_000_000),
    "template characters": (
        lambda n: b"{% if messages %}some text{% endif %}" * (n // 37),
        render,
        9000,
        200_000,
    ),
    "prompt bytes": (
        lambda n: b"word " * (n // 5),
        lambda p: read_text(p, MAX_PROMPT_BYTES),
        10**6,
        10**8,
    ),
    "prompts": (lambda n: b"A prompt\n" * n, read_prompts, 10_000, 2_500_000),
    "session tokens": (session, open_session, 10_000, 10**9),
}


def measure(read, path, label):
    process, peak = psutil.Process(), []

    def watch():
        while True:
            peak.append(process.memory_info().rss)
            time.sleep(0.005)

    before, began, outcome = process.memory_info().rss, time.perf_counter(), "refused"
    threading.Thread(target=watch, daemon=True).start()
    with suppress(InputError, HeaderError):
        _kept, outcome = read(path), "read"
    seconds, grown = time.perf_counter() - began, max(*peak, process.memory_info().rss) - before
    print(f"{label}: {outcome} in {seconds:.2f} s, {grown / 1e6:.0f} MB", flush=True)


def write(make, size, path):
    path.write_bytes(make(size))
    if make is session and size > 10**6:
        os.truncate(path, 2 * size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        for name, (make, read, usual, too_many) in CASES.items():
            for size in (usual, 10 * usual, too_many):
                for step, *arguments in (
                    (write, make, size, path),
                    (measure, read, path, f"{size:,} {name}"),
                ):
                    child = multiprocessing.get_context("fork").Process(target=step, args=arguments)
                    child.start()
                    child.join()
