"""Real SmolVLM, and pictures of text for it to read. Import the fixture into a test's module."""

import io

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest
from filelock import FileLock

from app.models import conversion
from app.system.images import clean_image
from app.system.progress import Monitor
from tests.conftest import REAL_MODELS

SMOLVLM = "SmolVLM-256M-Instruct"


@pytest.fixture(scope="session", name="real_vlm")
def real_vlm_fixture():
    """SmolVLM-256M at Q8_0, with its projector beside it. Fetched once, then cached."""
    target = REAL_MODELS / f"{SMOLVLM}-Q8_0.gguf"
    REAL_MODELS.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch, FileLock(REAL_MODELS / "smolvlm.lock"):
        patch.setenv("DRAFTSCOPE_HOME", str(REAL_MODELS))
        if not target.exists():
            conversion.convert(f"HuggingFaceTB/{SMOLVLM}", "Q8_0", target, Monitor())
    return target


def picture_of_text(text):
    """A strip, which SmolVLM cuts into four tiles and an overview: the fewest that it takes."""
    page = PIL.Image.new("RGB", (1024, 200), "white")
    font = PIL.ImageFont.load_default(44)
    PIL.ImageDraw.Draw(page).text((512, 100), text, "black", font, anchor="mm")
    page.save(content := io.BytesIO(), "PNG")
    return clean_image(content.getvalue(), "text.png")
