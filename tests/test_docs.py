"""The docs' commands run, on tiny models under the starter pair's names."""

import re
import shlex

import pytest
from typer.main import get_command

from app.cli.root import root
from app.models.starter import DRAFT, TARGET
from tests.support.checkpoints import write_checkpoint, write_vision_checkpoint
from tests.support.running import ROOT, draftscope

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTENED = {"tune": ("--minutes", 0.1), "bench": ("--max-tokens", 8, "--repeats", 1)}


def commands(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("draftscope ")
    ]


@pytest.mark.parametrize("page", [p for p in PAGES if commands(p, "sh")], ids=lambda p: p.name)
def test_the_commands_run(page, hub, pair, tmp_path, monkeypatch):
    for model, path in zip((TARGET, DRAFT), pair, strict=True):
        hub.add(f"unsloth/{model.name}-GGUF", {model.path.name: path.read_bytes()})
    files = write_checkpoint(tmp_path / "checkpoint", "llama3").iterdir()
    hub.add("HuggingFaceTB/SmolLM2-360M-Instruct", {path.name: path.read_bytes() for path in files})
    files = write_vision_checkpoint(tmp_path / "seeing").iterdir()
    hub.add("HuggingFaceTB/SmolVLM-256M-Instruct", {path.name: path.read_bytes() for path in files})
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.txt").write_text("One\nTwo\n")
    draftscope("models", "starter")
    for arguments in commands(page, "sh"):
        draftscope(*arguments, *SHORTENED.get(arguments[0], ()))


def test_commands_that_need_more_than_this_machine_at_least_parse():
    examples = [arguments for page in PAGES for arguments in commands(page, "console")]
    assert examples
    for name, *arguments in examples:
        get_command(root).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(
        r'(?:\]\(|src(?:set)?=")(?!https:)([^)#"]*)#?([^)"]*)', page.read_text("utf-8")
    )
    for name, anchor in links:
        linked = page.parent / (name or page.name)
        assert linked.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", linked.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
