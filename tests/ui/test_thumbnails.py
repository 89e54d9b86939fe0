import io
import threading

import PIL.Image
import pytest
from msgspec.structs import replace
from PySide6.QtCore import QRect, QSize
from PySide6.QtGui import QImage, QPainter

from app.system.images import clean_image, rgb_of
from app.ui.widgets import thumbnails
from app.ui.widgets.thumbnails import ThumbnailCache, paint_thumbnail
from tests.support.vision import picture

SIZE = QSize(30, 20)


@pytest.fixture
def decoded_on(monkeypatch):
    threads = []

    def decode(image):
        threads.append(threading.current_thread())
        return rgb_of(image)

    monkeypatch.setattr(thumbnails, "rgb_of", decode)
    return threads


def test_one_is_made_once_and_off_the_windows_thread(qtbot, decoded_on):
    cache = ThumbnailCache()
    qtbot.waitUntil(lambda: cache.get(picture(), SIZE) is not None)
    assert cache.get(picture(), SIZE).size() == SIZE
    assert len(decoded_on) == 1
    assert decoded_on[0] is not threading.main_thread()


def test_the_least_recently_used_goes_first(qapp, decoded_on, monkeypatch):
    monkeypatch.setattr(thumbnails, "KEPT_BYTES", 2 * 4 * SIZE.width() * SIZE.height())
    cache = ThumbnailCache()
    for seed in (0, 1, 2, 0, 3, 0):
        cache.get(picture(seed), SIZE, wait=True)
    assert len(decoded_on) == 4
    cache.get(picture(1), SIZE, wait=True)
    assert len(decoded_on) == 5


def test_damaged_data_gives_a_null_image(qapp):
    assert ThumbnailCache().get(replace(picture(), data=b"junk"), SIZE, wait=True).isNull()


def test_it_has_every_pixel_of_a_dense_screen(qapp):
    stripes = PIL.Image.frombytes("L", (120, 80), b"\0\xff" * 60 * 80)
    stripes.save(content := io.BytesIO(), "PNG")
    screen = QImage(140, 100, QImage.Format.Format_RGB32)
    screen.setDevicePixelRatio(2)
    with QPainter(screen) as painter:
        paint_thumbnail(painter, QRect(3, 5, 60, 40), clean_image(content.getvalue()), wait=True)
    assert [screen.pixelColor(x, 50).red() for x in range(40, 44)] == [0, 255, 0, 255]
