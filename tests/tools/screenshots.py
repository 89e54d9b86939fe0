"""Makes the bundled recordings and the README's pictures, from real runs. Needs a display.

python -m tests.tools.screenshots recordings    runs the starter pair
python -m tests.tools.screenshots pictures      replays the code in the window
python -m tests.tools.screenshots server TARGET [DRAFT]    serves several clients at once
"""

import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from PIL import Image, ImageQt
from PySide6.QtCore import QEventLoop, QTimer

from app.experiments.prompts import load_examples
from app.runs.opening import open_session
from app.runs.replay import RECORDINGS, recording_path
from tests.benchmarks.long_session import open_window
from tests.support.running import ROOT, draftscope
from tests.support.serving import sdk_for

FRAME_MS = 250
SHOWN_TOKENS = 70
QUESTIONS = (
    "What is a KV cache? Answer in one sentence.",
    "Write a Python class for a stack, with push, pop and peek.",
    "Write a SQL query for the ten newest orders, and explain it.",
    "Explain how a hash table works.",
    "Write a binary search in C.",
    "Write a commit message for a typo fix.",
)


def recordings():
    for example in load_examples():
        if (name := example.category.lower()) in RECORDINGS:
            options = ("--temperature", 0, "--compare")
            job = ("generate", "--prompt", example.prompt, "--log", recording_path(name))
            print(draftscope(*job, *options).stderr)
            assert open_session(recording_path(name)).turns[0].finish_reason == "end"


def pictures():
    window, frames = open_window(), []
    window.preferences.update(theme="light")
    window.preferences.update_view(history=False, speed=True)
    window.conversation.show(open_session(recording_path("code")))
    wait(2000)
    window.chat.replay()
    while window.chat.player.is_playing:
        frames.append(window.grab())
        wait(FRAME_MS - 15)
    frames += [window.grab()] * 8
    window.preferences.update_view(inspector=True)
    for _ in range(3):
        window.chat.inspector.next_rejection()
        wait(200)
        frames += [window.grab()] * 6
    images = [ImageQt.fromqpixmap(frame).convert("RGB") for frame in frames]
    palette = images[-1].quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    first.save(
        ROOT / "docs/images/window.gif",
        save_all=True,
        append_images=rest,
        duration=FRAME_MS,
        loop=0,
    )
    window.preferences.update(theme="dark")
    window.preferences.update_view(layout="rejected")
    wait(500)
    window.grab().save(str(ROOT / "docs/images/window-dark.png"))
    window.close()


def wait(ms: int) -> None:
    """QTest.qWait would keep the GIL from the window's other threads."""
    loop = QEventLoop()
    QTimer.singleShot(ms, loop.quit)
    loop.exec()


def run_until(is_done: Callable[[], object]) -> None:
    """Looks seldom, so that the cores are left to the model."""
    while not is_done():
        wait(FRAME_MS)


def ask(address: str, question: str) -> None:
    with sdk_for(address) as sdk:
        messages = [{"role": "user", "content": question}]
        sdk.chat.completions.create(model="", messages=messages, temperature=0, max_tokens=200)


def server(target: str, draft: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(len(QUESTIONS)) as clients:
        os.environ["DRAFTSCOPE_HOME"] = home  # so that the user's settings and requests stay out
        window = open_window()
        live = window.state.server
        window.preferences.update(theme="light", target=target, draft=draft)
        window.show_page("Server")
        window.server.switch.click()
        run_until(lambda: live.is_ready or not live.is_on)
        assert live.is_ready, window.server.notice.message.text()
        run_until(clients.submit(ask, live.address, QUESTIONS[0]).done)
        for count, question in enumerate(QUESTIONS[1:], 2):
            clients.submit(ask, live.address, question)
            run_until(lambda count=count: len(live.exchanges) == count)
        shown = live.exchanges[1]
        run_until(lambda: shown.ended or (shown.run and len(shown.run.tokens) >= SHOWN_TOKENS))
        image = ImageQt.fromqpixmap(window.grab()).convert("RGB")
        small = image.quantize(255, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        small.save(ROOT / "docs/images/server.png", optimize=True)
        window.close()


if __name__ == "__main__":
    {"recordings": recordings, "pictures": pictures, "server": server}[sys.argv[1]](*sys.argv[2:])
