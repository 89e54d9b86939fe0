"""Runs the main job on an installed or frozen Draftscope, away from the checkout.

python -m tests.smoke PROGRAM [ITS FIRST ARGUMENTS]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE
from urllib.request import ProxyHandler, build_opener

from tests.support import pdfs, tiny, vision
from tests.support.running import wait_until


def smoke(command, folder, **environment):
    home, model = folder / "home", tiny.scripted_model(folder / "model.gguf", b":Hi, world")
    environment = os.environ | environment | {"DRAFTSCOPE_HOME": str(home)}
    place = {"cwd": folder, "env": environment | {"QT_QPA_PLATFORM": "offscreen"}}

    def run(*arguments):
        return subprocess.check_output([*command, *map(str, arguments)], **place)

    pair = ("--target", model, "--draft", model)
    options = ("--prompt", "Go", "--draft-tokens", 3, "--temperature", 0, "--log", "log.json")
    assert run("generate", *pair, *options) == b"Hi, world"
    assert json.loads((folder / "log.json").read_bytes())["runs"][0]["stats"]["accepted"] > 3
    for name, sign in (("a.html", b"<svg"), ("a.png", b"PNG")):
        run("export", "log.json", "--output", name)
        assert sign in (folder / name).read_bytes()
    check_attachments_and_maths(run, folder)
    diagnosis = json.loads(run("doctor", "--json"))
    assert diagnosis["devices"]
    assert diagnosis["kernels"] != "stock", diagnosis["kernels_problem"]

    with subprocess.Popen(
        [*command, "serve", *pair, "--port", "0"], stderr=PIPE, **place
    ) as server:
        try:
            ready = next(line for line in server.stderr if line.startswith(b"Ready"))
            body = {"messages": [{"role": "user", "content": "Go"}], "json_schema": {"const": 7}}
            asked = f"{ready.split()[2].decode()[:-1]}/chat/completions", json.dumps(body).encode()
            answer = json.load(build_opener(ProxyHandler({})).open(*asked))
            assert answer["choices"][0]["message"]["content"] == "7"
        finally:
            server.terminate()

    def finished_runs():
        return sum(b"run_finished" in path.read_bytes() for path in home.glob("sessions/*"))

    with subprocess.Popen([*command, *pair, "--prompt", "Go"], **place) as window:
        try:
            wait_until(lambda: finished_runs() == 3 or window.poll() is not None)
            assert window.poll() is None
        finally:
            window.terminate()


def check_attachments_and_maths(run, folder):
    """These need libraries and data files that no import names: mtmd, PDFium, fonts and icons."""
    (folder / "seeing").mkdir()
    model = tiny.reciting_model(folder / "seeing/model.gguf", ["- [x] ", "$\\alpha^2$"])
    vision.random_projector(model)
    options = ["--target", model, "--prompt", "Go", "--temperature", 0, "--log", "seen.json"]
    for kind in ("PNG", "JPEG", "WEBP"):
        (folder / kind).write_bytes(vision.picture_bytes(kind=kind))
        options += ["--image", kind]
    (folder / "a.pdf").write_bytes(pdfs.pdf_bytes(pdfs.lines("Dear reader"), pdfs.BLANK_SCAN))
    assert run("generate", *options, "--attach", "a.pdf") == b"- [x] $\\alpha^2$"
    [seen] = json.loads((folder / "seen.json").read_bytes())["runs"]
    assert "Dear reader" in json.dumps(seen)
    assert seen["prompt_read"]["encoder_ms"] > 0
    run("export", "seen.json", "--output", "seen.html")
    page = (folder / "seen.html").read_text("utf-8")
    assert '<g id="formula-0">' in page
    assert 'aria-label="done"><svg' in page


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        smoke([Path(sys.argv[1]).absolute(), *sys.argv[2:]], Path(scratch))
    print("The smoke test passed.")
