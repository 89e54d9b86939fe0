"""`generate` with images and PDFs."""

import base64
import json

import jsonschema
import pytest

from app.protocol.images import IMAGE_CELL
from app.protocol.requests import images_in
from app.runs.attachments import ComposedMessage
from app.runs.opening import open_session
from tests.support.pdfs import SCAN, lines, pdf_bytes
from tests.support.running import ROOT, draftscope
from tests.support.vision import picture, picture_bytes, random_projector, seeing_pair

SCHEMA = json.loads((ROOT / "docs/export.schema.json").read_text())
DATA_URL = f"data:image/png;base64,{base64.b64encode(picture_bytes(1)).decode()}"
PARTS = [{"type": "text", "text": "And"}, {"type": "image_url", "image_url": {"url": DATA_URL}}]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return seeing_pair(tmp_path_factory.mktemp("seeing"), "llama")[0]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    contents = {
        "0.png": picture_bytes(0),
        "1.bmp": picture_bytes(1, kind="BMP"),
        "cut.png": picture_bytes(0)[:99],
        "notes.txt": b"Some notes\r\n",
        "mixed.pdf": pdf_bytes(lines("Hello"), SCAN),
        "scan.pdf": pdf_bytes(SCAN),
        "m.json": json.dumps([{"role": "user", "content": PARTS}]).encode(),
        "url.json": json.dumps([{"role": "user", "content": PARTS}])
        .replace(DATA_URL, "0.png")
        .encode(),
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)


def generated(tmp_path, target, *arguments, **options):
    log = tmp_path / "log.json"
    arguments = "--target", target, "--max-tokens", 8, "--log", log, *arguments
    result = draftscope("generate", *arguments, **options)
    jsonschema.validate(json.loads(log.read_bytes()), SCHEMA)
    return result, open_session(log).runs


def test_images_and_files_go_before_the_prompt_and_into_the_rerun(seeing, tmp_path):
    images = "--image", "0.png", "--image", "1.bmp"
    attached = "--attach", "notes.txt", "--attach", "mixed.pdf"
    result, runs = generated(tmp_path, seeing, *images, *attached, "--prompt", "Hi", "--compare")
    assert "s in the image encoder)" in result.stderr
    assert "Identical to the target alone" in result.stderr
    for run in runs:
        message = ComposedMessage.of(run.started.request)
        assert [image.name for image in message.images] == ["0.png", "1.bmp", "mixed.pdf, page 2"]
        assert [file.name for file in message.files] == ["notes.txt", "mixed.pdf"]
        assert (message.text, IMAGE_CELL in run.started.prompt_tokens) == ("Hi", True)


def test_messages_take_images_and_a_projector_may_lie_anywhere(seeing, tmp_path):
    projector = random_projector(seeing, seed=1, path=tmp_path / "eyes.gguf")
    arguments = "--messages", "m.json", "--image", "0.png", "--attach", "notes.txt"
    _, [run] = generated(tmp_path, seeing, *arguments, "--projector", projector)
    assert [image.id for image in images_in(run.request.messages)] == [picture(0).id, picture(1).id]
    assert "<image>notes.txt:\n```txt\nSome notes\n```\n\nAnd<image>" in run.started.rendered_prompt
    assert run.started.engine.projector == "eyes.gguf"


def test_a_pdf_is_a_prompt_whose_scans_a_blind_model_names(pair, tmp_path):
    content = (tmp_path / "mixed.pdf").read_bytes()
    result, [run] = generated(tmp_path, pair[0], "--prompt-file", "-", stdin=content)
    assert "without its scanned page 2, since this model cannot see" in result.stderr
    assert run.request.prompt.startswith("[Page 1]\nHello\n\n[Page 2 is a scan, and was left out")


@pytest.mark.parametrize(
    "given", [("--image", "0.png"), ("--attach", "scan.pdf"), ("--messages", "m.json")], ids=str
)
def test_a_blind_model_names_one_that_sees(pair, seeing, home, given):
    (home / "models").mkdir(parents=True)
    (home / "models/eagle-eye.gguf").write_bytes(seeing.read_bytes())
    random_projector(home / "models/eagle-eye.gguf", "idefics3")
    result = draftscope("generate", "--target", pair[0], *given, status=2)
    assert "target cannot see images. eagle-eye" in result.stderr
    assert not (home / "sessions").exists()


def test_the_starter_pair_is_not_fetched_for_an_image(hub, home):
    result = draftscope("generate", "--image", "0.png", "--prompt", "Hi", status=2)
    assert "cannot see images" in result.stderr
    assert not list(home.glob("models/*"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (("--image", "0.png", "--projector", "none"), "With --projector none"),
        (("--image", "0.png", "--projector", "lost.gguf"), "which is not a file"),
        (("--image", "0.png", "--log", "0.png"), "input"),
        (("--image", "cut.png"), "cut.png is damaged"),
        (("--image", "scan.pdf"), "Give it with --attach"),
        (("--image", "0.png") * 21, "at most 20 images"),
        (("--prompt-file", "0.png"), "Give it with --image"),
        (("--messages", "url.json"), "not base64 data"),
    ],
    ids=range(8),
)
def test_bad_input_says_why(seeing, given, cause):
    assert cause in draftscope("generate", "--target", seeing, *given, status=2).stderr
