"""Streams 100,000 made-up tokens into the real window at 500 a second, then reopens the session.

python -m tests.benchmarks.long_session markdown|unbroken [TOKENS]    (needs a display)
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from random import Random
from types import SimpleNamespace

BEGAN = time.perf_counter()
RATE = 500
WORDS = ["time", "order", "value", "sum", "list", "tree", "cost", "step", "rate", "node", "bound"]


def unbroken_part(_random):
    return "a long <b>line</b> of words that never ends, "


def markdown_part(random):
    """No two formulas or tables are likely to be the same, so that no cache flatters the result."""

    def words(count):
        return " ".join(random.choices(WORDS, k=count))

    def term():
        return f"{random.randrange(2, 999)}{random.choice('abknxy')}^{{{random.randrange(2, 99)}}}"

    rows = "".join(
        f"| {words(1)} | $O({term()})$ | {words(random.randrange(2, 25))} |\n"
        for _ in range(random.randrange(2, 9))
    )
    return (
        f"## {words(2)}\n\nSome **{words(2)}** and `code`, with $\\sqrt{{{term()}}} \\log n$ and "
        f"[a link](https://example.org/{words(1)}), then {words(30)}.\n\n"
        f"$$\n\\sum_{{i=1}}^{{n}} \\frac{{{term()} + i}}{{{term()}}} \\le {term()}\n$$\n\n"
        f"| Name | Cost | Notes |\n|---|:-:|---|\n{rows}\n- [x] {words(4)}\n- _{words(3)}_\n\n"
        f"```python\ndef {words(1)}(items):\n    return [x + 1 for x in items if x]\n```\n\n"
    )


PARTS = {"unbroken": unbroken_part, "markdown": markdown_part}


def open_window():
    from PySide6.QtWidgets import QApplication

    from app.ui.shell.application import configure
    from app.ui.shell.window import Launch, Window

    configure(application := QApplication([]))
    window = Window(Launch())
    window.show()
    window.show_chat()
    application.processEvents()
    return window


def frames_until(done):
    """The milliseconds between turns of the event loop: by the clock, and of its thread's CPU."""
    from PySide6.QtCore import QEventLoop, Qt, QTimer

    loop, ticks = QEventLoop(), [(time.perf_counter(), time.thread_time())]
    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)

    def tick():
        ticks.append((time.perf_counter(), time.thread_time()))
        if done():
            loop.quit()

    timer.timeout.connect(tick)
    timer.start()
    loop.exec()
    clocks = zip(*ticks, strict=True)
    return [sorted(1000 * (after - before) for before, after in pairwise(c)) for c in clocks]


def describe(frames):
    wall, cpu = frames
    return (
        f"longest {[round(ms) for ms in wall[-5:]]} ms ({cpu[-1]:.0f} ms of CPU), "
        f"{sum(ms > 50 for ms in wall)} of {len(wall)} over 50 ms"
    )


def settle(window):
    window.preferences.update_view(speed=True, inspector=True)  # the most work in a frame
    frames_until(lambda: window.status.build.text() and window.chat.panel.views)
    settled = time.perf_counter() + 1
    frames_until(lambda: time.perf_counter() > settled)


def close(window):
    window.state.desk.update(session=b"")  # or the next window would open it twice
    window.close()


def stream(source, tokens):
    import msgspec

    from app.protocol.events import RunEvent, RunFinished
    from app.protocol.requests import Request, Setup

    window = open_window()
    print(f"The window appeared after {time.perf_counter() - BEGAN:.2f} s")
    settle(window)
    conversation, decoder = window.conversation, msgspec.json.Decoder(RunEvent)

    def play(handle):
        """Stands in for the engine, behind the real client and feed."""
        began, sent = time.perf_counter(), 0
        with open(source, "rb") as lines:
            for event in map(decoder.decode, lines):
                if handle.cancelled.is_set():
                    break
                yield event
                sent += len(getattr(event, "tokens", ()))
                time.sleep(max(0, began + sent / RATE - time.perf_counter()))
        yield RunFinished("cancelled")

    def load(handle, _setup):
        client._engine.process = SimpleNamespace(
            run=lambda *_: play(handle), is_alive=True, kill=lambda: None, close=lambda: None
        )

    client = window.state.client
    client._load = load
    conversation.feed.submit(Setup(target=""), Request(messages=()), conversation.journal)
    runs = conversation.session.runs
    frames = frames_until(lambda: runs and len(runs[0].tokens) >= tokens)
    began = time.perf_counter()
    window.stop()
    frames_until(lambda: not conversation.feed.is_busy)
    print(f"Frames: {describe(frames)}; Stop took {1000 * (time.perf_counter() - began):.0f} ms")
    close(window)


def reopen(when):
    """With `when` = "at launch", the time includes the window's own start-up."""
    from app.system import paths

    window = open_window()
    if when == "later":
        settle(window)
    began = time.perf_counter()
    window.open_path(next(paths.sessions_folder().glob("*")))
    frames_until(lambda: window.conversation.session.runs)
    shown = time.perf_counter() - began
    frames = frames_until(lambda: not window.chat.transcript.is_writing)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"Reopened {when} in {shown:.2f} s, laid out by {time.perf_counter() - began:.2f} s, "
        f"peak {peak_mb:.0f} MB; frames meanwhile: {describe(frames)}"
    )
    close(window)


def main(kind, tokens=100_000):
    import msgspec

    from tests.support.made_up import made_up_events

    with tempfile.TemporaryDirectory() as home:
        source, text, random = Path(home, "events"), "", Random(1)
        while len(text) < 5 * int(tokens):  # a made-up token has fewer characters than that
            text += PARTS[kind](random)
        with source.open("wb") as file:
            file.writelines(msgspec.json.encode(event) + b"\n" for event in made_up_events(text))
        reopenings = [["reopen", "at launch"], ["reopen", "later"]] * 3
        for step in (["stream", source, str(tokens)], *reopenings):
            command = [sys.executable, "-m", __spec__.name, *step]
            subprocess.run(command, env=os.environ | {"DRAFTSCOPE_HOME": home}, check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["stream", source, tokens]:
            stream(source, int(tokens))
        case ["reopen", when]:
            reopen(when)
        case arguments:
            main(*arguments)
