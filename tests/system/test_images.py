import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import numpy as np
import PIL.Image
import pytest
from msgspec.structs import replace
from PIL import ExifTags, ImageCms, ImageDraw, ImageOps, PngImagePlugin

from app.protocol.errors import InputError, PromptError
from app.system import images
from app.system.images import clean_image, looks_like_image, media_type, read_image, rgb_of
from tests.support.running import ROOT

SECRET = "51.5007N"
KINDS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")  # pytest undoes the product's own filter


def photo(width=96, height=64):
    """Smooth, so that JPEG keeps it well, and different in every corner."""
    corners = np.random.default_rng(1).integers(30, 226, (3, 3, 3), np.uint8)
    return PIL.Image.fromarray(corners).resize((width, height), PIL.Image.Resampling.BILINEAR)


def saved(picture, kind="PNG", **options):
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def decoded(content):
    return PIL.Image.open(io.BytesIO(content))


def seen(content):
    """What the model gets. Cleaning that once more must change nothing."""
    image = clean_image(content)
    assert clean_image(image.data) == image
    return np.frombuffer(rgb_of(image), np.uint8).reshape(image.height, image.width, 3).astype(int)


def distance(found, picture):
    return np.abs(found - np.asarray(picture.convert("RGB"))).mean()


def exif(orientation=1):
    tags = PIL.Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    tags[ExifTags.Base.GPSInfo] = {ExifTags.GPS.GPSMapDatum: SECRET}
    return tags.tobytes()


def srgb():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def with_size(png, width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_comes_upright_and_without_its_place(kind, orientation):
    content = saved(photo(), kind, exif=exif(orientation))
    assert SECRET.encode() in content
    assert distance(seen(content), ImageOps.exif_transpose(decoded(content))) < 2
    assert SECRET.encode() not in clean_image(content).data


@pytest.mark.parametrize(
    "options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str
)
def test_a_jpeg_keeps_its_exact_pixels_and_loses_all_else(options):
    plain = saved(photo(), "JPEG", **options)
    notes = {"exif": exif(), "comment": SECRET, "xmp": SECRET.encode(), "icc_profile": srgb()}
    with_video = saved(photo(), "JPEG", **options, **notes) + SECRET.encode()
    assert clean_image(with_video).data == plain
    assert distance(seen(plain), decoded(plain)) == 0


@pytest.mark.parametrize("kind", ["MPO", "GIF", "PNG", "WEBP", "TIFF"])
def test_of_several_frames_the_first_is_read(kind, caplog):
    content = saved(photo(), kind, save_all=True, append_images=[ImageOps.invert(photo())])
    assert distance(seen(content), photo()) < 4
    assert getattr(decoded(clean_image(content).data), "n_frames", 1) == 1
    assert ("only the first was read" in caplog.text) == (kind == "TIFF")


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1"])
def test_the_same_pixels_give_the_same_data_in_any_lossless_file(mode):
    picture, notes = photo().convert(mode), PngImagePlugin.PngInfo()
    notes.add_text("Place", SECRET)
    files = [saved(picture, kind) for kind in ("PNG", "BMP", "TIFF")]
    files += [
        saved(picture.convert("RGB"), "WEBP", lossless=True, exif=exif()),
        saved(picture.convert("RGBA"), pnginfo=notes, icc_profile=srgb(), dpi=(144, 144)),
    ]
    assert len({clean_image(content) for content in files}) == 1
    assert distance(seen(files[0]), picture) == 0


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF")])
def test_other_colour_spaces_become_rgb(mode, kind):
    assert distance(seen(saved(photo().convert(mode), kind)), photo()) < 3


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_colour_profile_is_applied_unless_it_is_damaged(kind):
    name = "sRGB".encode("utf-16-be")
    swapped = srgb().replace(name, "Swap".encode("utf-16-be"))
    swapped = swapped.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    assert distance(seen(saved(photo(), kind, icc_profile=swapped))[..., ::-1], photo()) < 3
    assert distance(seen(saved(photo(), kind, icc_profile=b"junk")), photo()) < 3


def test_damaged_exif_data_does_not_cost_the_photo():
    assert distance(seen(saved(photo(), "JPEG", exif=exif(6)[:14])), photo()) < 3


@pytest.mark.parametrize(
    ("kind", "depth", "step"), [("PNG", "<u2", 257), ("TIFF", ">u2", 257), ("TIFF", "f4", 1 / 255)]
)
def test_deep_greys_are_scaled_and_not_clipped(kind, depth, step):
    ramp = np.arange(256).reshape(16, 16)
    content = saved(PIL.Image.fromarray((ramp * step).astype(depth)), kind)
    assert (seen(content)[..., 0] == ramp).all()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    ("inks", "background"), [(["black"], 255), (["#eee"], 0), (["black", "white"], 128)], ids=str
)
def test_text_on_nothing_stays_readable(mode, inks, background):
    picture = PIL.Image.new("RGBA", (120, 60))
    for row, ink in enumerate(inks):
        ImageDraw.Draw(picture).text((4, 28 * row), "Total 42", fill=ink, font_size=22)
    found = seen(saved(picture.convert(mode)))
    assert (found[-1, -1] == background).all()
    assert np.abs(found - background).max() > 120


def test_a_large_photo_is_scaled_down_and_does_not_swell():
    grain = np.random.default_rng(0).integers(0, 24, (3000, 4000, 1), np.uint8)
    content = saved(PIL.Image.fromarray(photo(4000, 3000) + grain), "JPEG", exif=exif(6))
    image = clean_image(content)
    assert (image.width, image.height, media_type(image)) == (1837, 2449, "image/jpeg")
    assert len(image.data) < len(content)
    assert clean_image(image.data) == image


@pytest.mark.parametrize(
    ("size", "kept"),
    [
        *((size, size) for size in [(1, 1), (1, 5000), (3840, 2160)]),
        ((1, 40_000), (1, 16384)),
        ((1000, 18_000), (500, 9000)),
    ],
    ids=str,
)
def test_a_screenshot_of_any_shape_stays_a_png(size, kept):
    image = clean_image(saved(PIL.Image.new("L", size, 200), compress_level=1))
    assert ((image.width, image.height), media_type(image)) == (kept, "image/png")
    assert rgb_of(image) == bytes([200]) * (3 * kept[0] * kept[1])


def test_a_photo_in_a_lossy_webp_becomes_a_jpeg():
    assert media_type(clean_image(saved(photo(), "WEBP", exif=exif()))) == "image/jpeg"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.png", b"", "is empty"),
        ("a.jpg", b"\0\0\0\x18ftypheic" + bytes(50), "is a HEIC image.*Save it as a PNG"),
        ("a", b"\0\0\0\x1cftypavif" + bytes(50), "is an AVIF image"),
        ("a.png", b'<?xml version="1.0"?>\n<svg width="4"/>', "is an SVG drawing"),
        ("a.dng", saved(photo(), "TIFF"), "is a camera's raw file"),
        ("a.png", b"<html>Not found</html>", "is not a PNG, JPEG"),
        ("a.png", saved(photo(), "PPM"), "is not a PNG, JPEG"),
        ("a.png", with_size(saved(photo()), 9000, 9000), "9,000 × 9,000 .* limit of 80 megapixels"),
        ("a.png", with_size(saved(photo()), 10**5, 10**5), "limit of 80 megapixels"),
        *((f"a.{kind}", saved(photo(), kind)[:-150], "is damaged or cut short") for kind in KINDS),
    ],
    ids=range(15),
)
def test_what_cannot_be_read_says_why(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert looks_like_image(tmp_path / name)
    with pytest.raises(InputError, match=f"^{name} .*{cause}"):
        read_image(tmp_path / name)


def test_an_enormous_file_is_refused(tmp_path):
    with (tmp_path / "a.png").open("wb") as file:
        file.truncate(images.MAX_IMAGE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_image(tmp_path / "a.png")


def test_the_content_tells_an_image_and_not_the_name(tmp_path):
    (tmp_path / "a.txt").write_bytes(saved(photo(), "JPEG"))
    assert looks_like_image(tmp_path / "a.txt")
    assert read_image(tmp_path / "a.txt").name == "a.txt"
    for text in ("BMW makes cars, and has for long.", "<svg/>"):
        (tmp_path / "b.svg").write_text(text)
        assert not looks_like_image(tmp_path / "b.svg")


@pytest.mark.parametrize("kind", KINDS)
def test_random_damage_gives_an_image_or_a_message(kind):
    random, whole = Random(kind), saved(photo(24, 16), kind)
    for _ in range(60):
        content = bytearray(whole)
        content[random.randrange(min(300, len(whole)))] = random.randrange(256)
        try:
            image = clean_image(bytes(content))
        except InputError:
            continue
        assert len(rgb_of(image)) == 3 * image.width * image.height
        with suppress(PromptError):
            assert len(rgb_of(replace(image, data=bytes(content)))) == len(rgb_of(image))


@pytest.mark.parametrize(
    "changes",
    [
        {"data": b""},
        {"data": saved(photo())[:200]},
        {"data": saved(photo(), "TIFF")},
        {"width": 95},
        {"data": with_size(saved(photo()), 9000, 9000), "width": 9000, "height": 9000},
    ],
    ids=range(5),
)
def test_data_from_an_edited_session_is_refused(changes):
    with pytest.raises(PromptError, match=r"a\.png is damaged or missing"):
        rgb_of(replace(clean_image(saved(photo()), "a.png"), **changes))


def test_a_name_is_one_line():
    assert clean_image(saved(photo()), "other\nname").name == "other name"


def test_several_threads_may_clean_at_once():
    files = [saved(photo(20 + number % 9)) for number in range(90)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(clean_image, files)) == list(map(clean_image, files))


def test_the_commands_start_without_pillow_and_pdfium():
    code = "import sys, app.cli.root; sys.exit('PIL' in sys.modules or 'pypdfium2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
