"""Decodes, scales, flattens and encodes images, with Pillow. images.py is its only caller."""

import io
import math
import warnings
from contextlib import suppress

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageChops, ImageCms, ImageFilter
from PIL.Image import Image as Pixels
from PIL.Image import Resampling, Transpose

from ..protocol.errors import InputError, warn
from .jpeg import without_metadata

Size = tuple[int, int]

MAX_PIXELS = 80_000_000
# Up to a 4K screen's, an image keeps its size. A larger one gets a little more than the 4.2 million
# that Qwen's projectors read, so a model still makes as many tokens of it.
KEPT_PIXELS, SCALED_PIXELS, KEPT_EDGE = 2**23, 4_500_000, 2**14
JPEG_QUALITIES = (92, 85, 75)  # the first at which a photo does not grow
SMALL_BYTES = 200_000  # up to here, growing does no harm
PHOTO_BYTES_PER_PIXEL = 1  # guessed: a screenshot's PNG takes less, and a photo's more
BACKGROUNDS = (255, 0, 128)  # greys, in the order of preference
LEAST_CONTRAST, MOST_HIDDEN = 56, 0.05  # guessed: in grey levels; of the outline's pixels
UPRIGHT = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}

# It warns of odd metadata, which we drop, and of sizes, which we refuse.
warnings.filterwarnings("ignore", module=r"PIL\.")


def cleaned(content: bytes, kind: str, subject: str) -> tuple[bytes, Size]:
    """A PNG or a JPEG. `kind` is the format of `content`, and `subject` names it in errors."""
    limit = f"the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down, or crop it."
    try:
        bare_jpeg = without_metadata(content) if kind == "JPEG" else None
        with PIL.Image.open(io.BytesIO(content), formats=[kind]) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                size = f"{opened.width:,} × {opened.height:,}"
                raise InputError(f"{subject} has {size} pixels, which is over {limit}")
            if bare_jpeg and _needs_no_change(opened):
                kept_size = opened.size
                opened.draft(None, (1, 1))
                opened.load()  # at an eighth of its size, only to find damage
                return bare_jpeg, kept_size
            if kind == "TIFF" and getattr(opened, "is_animated", False):
                warn(f"{subject} has several pages, and only the first was read. Use a PDF.")
            return _rewritten(opened, content)
    except (InputError, MemoryError):
        raise
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{subject} is over {limit}") from error
    except Exception as error:  # Pillow's decoders raise all kinds
        raise InputError(
            f"{subject} is damaged or cut short. Save or download it again, or take a screenshot "
            "of it."
        ) from error


def decoded_rgb(data: bytes, kind: str, size: Size) -> bytes | None:
    """None unless `data` is whole, and of this size, which `cleaned` could have given."""
    if _bounded(size) != size:
        return None
    with suppress(OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
        bare = without_metadata(data) if kind == "JPEG" else data
        with PIL.Image.open(io.BytesIO(bare), formats=[kind]) as opened:
            if opened.size == size:
                return _as(opened, "RGB").tobytes()
    return None


def _needs_no_change(jpeg: Pixels) -> bool:
    is_plain = jpeg.mode in ("RGB", "L") and _turn(jpeg) is None and not _profile(jpeg)
    return is_plain and _bounded(jpeg.size) == jpeg.size


def _rewritten(opened: Pixels, content: bytes) -> tuple[bytes, Size]:
    size = _bounded(opened.size)
    is_scaled = size != opened.size
    is_lossy = opened.format in ("JPEG", "MPO") or _is_lossy_webp(content)
    opened.draft(None, size)  # a JPEG decodes sooner at a half, a quarter or an eighth
    opened.load()
    pixels = _in_eight_bits(opened)
    if is_scaled:
        pixels = pixels.resize(size, Resampling.BICUBIC, reducing_gap=2)
    alpha = pixels.getchannel("A") if pixels.mode in ("RGBA", "LA") else None
    pixels = _in_srgb(pixels.convert(pixels.mode[:-1]) if alpha else pixels, _profile(opened))
    if alpha:
        pixels = _flattened(pixels, alpha)
    if (turn := _turn(opened)) is not None:
        pixels = pixels.transpose(turn)
    pixels = _grey_if_it_is(pixels)
    pixels.info = {}  # Pillow would write the profile and the comment again
    if not is_lossy:
        png = _encoded(pixels, "PNG", compress_level=2)
        if not (is_scaled and len(png) > PHOTO_BYTES_PER_PIXEL * pixels.width * pixels.height):
            return png, pixels.size
    return _as_jpeg(pixels, max(SMALL_BYTES, len(content))), pixels.size


def _bounded(size: Size) -> Size:
    width, height = size
    scale = math.sqrt(SCALED_PIXELS / (width * height)) if width * height > KEPT_PIXELS else 1.0
    scale = min(scale, KEPT_EDGE / max(size))
    return max(1, round(scale * width)), max(1, round(scale * height))


def _is_lossy_webp(content: bytes) -> bool:
    position = 12  # after the RIFF header. Pillow does not tell which of the two codecs it met.
    while content[8:12] == b"WEBP" and (chunk := content[position : position + 4]):
        if chunk in (b"VP8 ", b"VP8L"):
            return chunk == b"VP8 "
        length = int.from_bytes(content[position + 4 : position + 8], "little")
        # A frame of an animation has its own chunks, after 16 bytes.
        position += 8 + (16 if chunk == b"ANMF" else length + length % 2)
    return False


def _turn(opened: Pixels) -> Transpose | None:
    with suppress(Exception):  # a photo with damaged EXIF data is still a photo
        return UPRIGHT.get(opened.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _profile(opened: Pixels) -> ImageCms.ImageCmsProfile | None:
    """None for sRGB, which is what models expect, and for a profile that is damaged."""
    with suppress(OSError, TypeError, ImageCms.PyCMSError):
        if embedded := opened.info.get("icc_profile"):
            profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
            return None if "sRGB" in ImageCms.getProfileDescription(profile) else profile
    return None


def _in_eight_bits(opened: Pixels) -> Pixels:
    """As L, LA, RGB, RGBA or CMYK. Pillow's own conversion would clip deeper greys to white."""
    if opened.mode.startswith("I;16"):
        values = np.asarray(opened)
        grey = PIL.Image.fromarray((values >> 8).astype(np.uint8))
        if (clear := opened.info.get("transparency")) is not None:
            grey.putalpha(PIL.Image.fromarray(values != clear))
        return grey
    if opened.mode in ("I", "F"):  # these have no fixed range
        values = np.nan_to_num(np.asarray(opened, np.float32), posinf=0, neginf=0)
        stretched = (values - values.min()) * (255 / (float(np.ptp(values)) or 1))
        return PIL.Image.fromarray(stretched.round().astype(np.uint8))
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(opened.mode, "RGB")
    return _as(opened, f"{mode}A" if opened.has_transparency_data else mode)


def _in_srgb(pixels: Pixels, profile: ImageCms.ImageCmsProfile | None) -> Pixels:
    if profile:
        with suppress(ImageCms.PyCMSError):  # the profile is for another mode
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(pixels, profile, srgb, outputMode="RGB") or pixels
    return _as(pixels, "RGB") if pixels.mode == "CMYK" else pixels


def _flattened(pixels: Pixels, alpha: Pixels) -> Pixels:
    """On white, unless that would hide what borders on the clear parts, such as light text."""
    if alpha.getextrema()[0] == 255:
        return pixels
    near_clear = alpha.filter(ImageFilter.BoxBlur(2)).point(lambda level: 255 * (level < 250))
    outline = ImageChops.darker(near_clear, alpha.point(lambda level: 255 * (level >= 32)))
    greys = pixels.convert("L").histogram(outline)

    def hidden(background: int) -> float:
        alike = greys[max(0, background - LEAST_CONTRAST) : background + LEAST_CONTRAST]
        return max(sum(alike), MOST_HIDDEN * sum(greys))

    flat = PIL.Image.new("L", pixels.size, min(BACKGROUNDS, key=hidden)).convert(pixels.mode)
    flat.paste(pixels, mask=alpha)
    return flat


def _grey_if_it_is(pixels: Pixels) -> Pixels:
    """So a grey image has the same data whether its file had one channel or three."""
    if pixels.mode == "RGB" and (colours := pixels.getcolors(256)):
        channels = np.array([colour for _, colour in colours])
        if (channels == channels[:, :1]).all():
            return pixels.getchannel("R")
    return pixels


def _as_jpeg(pixels: Pixels, most_bytes: int) -> bytes:
    for quality in JPEG_QUALITIES:
        # Colour at full resolution keeps coloured text sharp, where there is room for it.
        subsampling = "4:4:4" if quality == JPEG_QUALITIES[0] else "4:2:0"
        jpeg = _encoded(pixels, "JPEG", quality=quality, subsampling=subsampling)
        if len(jpeg) <= most_bytes:
            break
    return jpeg


def _encoded(pixels: Pixels, kind: str, **options: object) -> bytes:
    pixels.save(encoded := io.BytesIO(), kind, **options)
    return encoded.getvalue()


def _as(pixels: Pixels, mode: str) -> Pixels:
    """`convert` copies an image that has the mode already."""
    return pixels if pixels.mode == mode else pixels.convert(mode)
