"""What is declared once reaches the commands, the engine and the window."""

import ast
import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from typer.main import get_command

from app.cli.root import root
from app.protocol.errors import InputError
from app.protocol.settings import SETTINGS, Options, Placement, assemble, flatten
from tests.support import tiny
from tests.support.running import ROOT

NEW_LINE = '    DrafterKind("next", "Next id", "The ids that follow", "#888888", "dotted"),\n'
NEW_FILE = """
from ...decoding.drafters.base import Drafter, Proposal

class NextIds(Drafter):
    name = "next"

    def start(self, prompt, sampler):
        pass

    def propose(self, history, draft, limit):
        last = [*history, *draft][-1]
        return [Proposal(self.name, last + step, 1.0, (5.0, 4.0)) for step in (1, 2, 3)]

def build(pair):
    return lambda run: NextIds()
"""
IN_THE_WINDOW = """
from PySide6.QtWidgets import QApplication
from app.ui.shell.window import Launch, Window
from app.ui.transcript.looks import LOOKS
application, window = QApplication([]), Window(Launch())
offered = window.settings.editors["speculation"].widget.findData("next") > 0
print(offered, LOOKS["drafter"]["next"].name)
window.close()
"""


def test_a_new_drafter_is_one_file_and_one_line(tmp_path):
    for folder in ("app", "resources"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    table, end = tmp_path / "app/protocol/drafters.py", ")}  # fmt: skip"
    table.write_text(table.read_text("utf-8").replace(end, NEW_LINE + end), "utf-8")
    (tmp_path / "app/worker/drafters/next.py").write_text(NEW_FILE)

    def python(*arguments):
        return subprocess.check_output([sys.executable, *map(str, arguments)], cwd=tmp_path)

    target = tiny.scripted_model(tmp_path / "t.gguf", b":abcdefghijk")
    job = ("--target", target, "--prompt", "Hi", "--temperature", 0, "--log", "log.json")
    text = python("-m", "app", "generate", *job, "--speculation", "next", "--draft-tokens", 5)
    [run] = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    guesses = [(guess["drafter"], guess["outcome"]) for guess in run["rounds"][1]["guesses"]]
    assert (text, guesses) == (b"abcdefghijk", [("next", "accepted")] * 5)
    assert python("-c", IN_THE_WINDOW).strip() == b"True Next id"


@pytest.mark.parametrize("command", ["generate", "bench", "tune"])
def test_every_setting_is_a_flag(command):
    flags = {flag for option in get_command(root).commands[command].params for flag in option.opts}
    assert {f"--{name.replace('_', '-')}" for name in SETTINGS} <= flags


def test_every_field_of_a_run_is_a_setting():
    options, placement = Options(), Placement()
    structs = options, options.sampling, placement
    fields = {name for struct in structs for name in struct.__struct_fields__}
    assert fields - SETTINGS.keys() == {"sampling"}
    assert assemble(flatten(options, placement)) == (options, placement)


@pytest.mark.parametrize("name", [n for n in SETTINGS if SETTINGS[n].setting.least is not None])
def test_a_number_is_checked_at_both_ends_of_its_range(name):
    def check(value):
        for part in assemble({name: value}):
            part.check()

    setting = SETTINGS[name].setting
    check(setting.least + setting.above_least)
    check(setting.most)
    for value in (setting.least - 1, 2 * setting.most, float("nan")):
        with pytest.raises(InputError, match=f"{setting.label} is .* Give a number"):
            check(value)


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_bytes()) for path in (ROOT / "app").rglob("*.py"))
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
