"""Makes the bundled recordings and the README's pictures, from real runs. Needs a display.

python -m tests.tools.screenshots recordings    runs the starter pair
python -m tests.tools.screenshots pictures      replays the code in the window
"""

import sys

from PIL import Image, ImageQt
from PySide6.QtTest import QTest

from app.experiments.prompts import load_examples
from app.runs.opening import open_session
from app.runs.replay import RECORDINGS, recording_path
from tests.benchmarks.long_session import open_window
from tests.support.running import ROOT, draftscope

FRAME_MS = 250


def recordings():
    for example in load_examples():
        if (name := example.category.lower()) in RECORDINGS:
            options = ("--temperature", 0, "--max-tokens", 160, "--compare")
            job = ("generate", "--prompt", example.prompt, "--log", recording_path(name))
            print(draftscope(*job, *options).stderr)


def pictures():
    window, frames = open_window(), []
    window.preferences.update(theme="light")
    window.conversation.show(open_session(recording_path("code")))
    QTest.qWait(2000)
    window.chat.replay()
    while window.chat.player.is_playing:
        frames.append(window.grab())
        QTest.qWait(FRAME_MS - 15)
    for _ in range(3):
        window.chat.inspector.next_rejection()
        QTest.qWait(200)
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
    QTest.qWait(500)
    window.grab().save(str(ROOT / "docs/images/window-dark.png"))
    window.close()


if __name__ == "__main__":
    {"recordings": recordings, "pictures": pictures}[sys.argv[1]]()
