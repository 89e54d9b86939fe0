import json
import shlex
import shutil

import pytest

from tests.support import tiny
from tests.support.bad_files import BAD_FILES
from tests.support.running import draftscope, draftscope_json


def test_tune_tries_the_library_and_applies_its_winner(pair, home, tmp_path):
    (home / "models").mkdir(parents=True)
    shutil.copy(pair[1], home / "models/it's a draft.gguf")
    BAD_FILES["EAGLE-3 drafter head"](home / "models/eagle.gguf")
    job = ("--target", pair[0], "--max-tokens", 24)
    assert (
        "tune --apply" in draftscope("generate", *job, "--prompt", "Hi", "--tuned", status=2).stderr
    )
    found = draftscope_json("tune", *job, "--minutes", 2, "--apply")

    rows = {row["name"].partition(",")[0]: row for row in found["ranking"]}
    assert rows.keys() == {"it's a draft", "lookup alone", "target alone"}
    assert all(row["trials"] >= 3 for row in rows.values())
    assert any("eagle was not measured" in note and "EAGLE-3" in note for note in found["notes"])
    assert shlex.split(found["commands"]["llama_server"])[:3] == [
        "llama-server",
        "-m",
        str(pair[0]),
    ]
    draftscope("generate", *job, "--prompt", "Hi", "--tuned", "--log", tmp_path / "log.json")
    [run] = json.loads((tmp_path / "log.json").read_bytes())["runs"]
    assert run["request"]["options"]["speculation"] == found["winner"]["speculation"]


@pytest.mark.parametrize("kind", ["mimo2 file", "gemma4 file"])
def test_tune_measures_a_head_in_the_library(home, kind):
    target, head = tiny.model_with_head(home / "models", kind)
    found = draftscope_json("tune", "--target", target, "--max-tokens", 24, "--minutes", 2)
    [row] = [row for row in found["ranking"] if row["name"].startswith(head.stem)]
    assert row["trials"] >= 3
    assert not any(head.stem in note for note in found["notes"])


def test_a_hopeless_budget_says_so(pair):
    assert b"Give it longer" in draftscope("tune", "--target", pair[0], "--minutes", 1e-5).stdout
