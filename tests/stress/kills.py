"""Kills the app or its engine at seeded moments: python -m tests.stress.kills COUNT"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from app.runs.opening import open_session
from app.ui.state.preferences import Preferences
from tests.support import tiny
from tests.support.hub import MockHub
from tests.support.running import COMMAND, ROOT, draftscope, has_ended, wait_until

SAVE_FOR_EVER = """
import itertools, pathlib, sys
from app.runs.export.formats import export_session
from app.runs.opening import open_session
from app.ui.state.preferences import Preferences
session = open_session(pathlib.Path("tests/fixtures/v1/session.jsonl"))
for n in itertools.count():
    Preferences(theme="dark", geometry=bytes(50_000 + n)).save()
    export_session(session, "json", pathlib.Path(sys.argv[1]))
"""


def kill_during(command, has_begun, chance, longest_seconds, *, engine=False):
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "cwd": ROOT}
    with subprocess.Popen(command, **quiet) as process:
        try:
            wait_until(lambda: has_begun() or process.poll() is not None)
            time.sleep(chance.uniform(0, longest_seconds))
            children = psutil.Process(process.pid).children(recursive=True)
            if engine:
                for child in children:
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        finally:
            process.kill()
        shown = process.stdout.read()
    wait_until(lambda: all(has_ended(child.pid) for child in children), 10)
    return shown


def generating(folder, chance, hub):
    model, sessions = tiny.random_model(folder / "model.gguf"), folder / "home/sessions"
    before = set(sessions.glob("*"))
    job = chance.choice([["generate", "--context", "60000"], []])
    command = [*COMMAND, *job, "--target", model, "--draft", model, "--prompt", "Hi"]

    def journals():
        return [path for path in set(sessions.glob("*")) - before if path.stat().st_size]

    engine = chance.random() < 0.5
    shown = kill_during(command, journals, chance, 0.4, engine=engine)
    [path] = journals()
    [run] = open_session(path).runs
    whole_lines = path.read_bytes().split(b"\n")[:-1]
    assert len(run.rounds) >= sum(line.startswith(b'{"type":"round"') for line in whole_lines)
    assert run.text.encode().startswith(shown)
    return f"{'command' if job else 'window'}'s {'engine' if engine else 'process'}"


def downloading(folder, chance, hub):
    content = tiny.random_model(folder / "model.gguf").read_bytes() + bytes(80_000_000)
    hub.add("maker/model", {"big.gguf": content})
    job, models = ["models", "download", "maker/model", "big.gguf"], folder / "home/models"
    kill_during([*COMMAND, *job], lambda: any(models.rglob("big.gguf*")), chance, 0.15)
    assert all(path.read_bytes() == content for path in models.rglob("*.gguf"))
    path = Path(draftscope(*job).stdout.decode().strip())
    assert path.read_bytes() == content
    path.unlink()
    return "download"


def saving(folder, chance, hub):
    export = folder / "export.json"
    export.unlink(missing_ok=True)
    kill_during([sys.executable, "-c", SAVE_FOR_EVER, export], export.exists, chance, 0.1)
    assert open_session(export).runs
    return "saving"


def kill_at_random(count, folder, hub):
    """DRAFTSCOPE_HOME must be `folder`/home, and HF_ENDPOINT the mock's."""
    chance, done = random.Random(0), Counter()
    Preferences(theme="dark").save()
    for turn in range(count):
        done[(generating, saving, generating, downloading)[turn % 4](folder, chance, hub)] += 1
        assert Preferences.load().theme == "dark"
    return done


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(MockHub()) as mock:
        os.environ.update(DRAFTSCOPE_HOME=f"{scratch}/home", HF_ENDPOINT=mock.url)
        os.environ.update(QT_QPA_PLATFORM="offscreen", NO_PROXY="127.0.0.1")
        print("Nothing was lost:", dict(kill_at_random(int(sys.argv[1]), Path(scratch), mock)))
