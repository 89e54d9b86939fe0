import pytest

from app.decoding.calibration import Calibration
from app.experiments.tune.applied import Applied
from app.experiments.tune.state import TuneState
from app.models.library import HeaderCache
from app.models.measured import Measured


@pytest.mark.parametrize("kind", [Calibration, HeaderCache, Measured, TuneState])
def test_a_cache_from_a_newer_release_is_set_aside(tmp_path, kind):
    (tmp_path / "cache.json").write_text('{"format_version": 99}')
    assert kind.load_from(tmp_path / "cache.json") is None
    assert [path.read_text() for path in tmp_path.glob("*.newer-*")] == ['{"format_version": 99}']


def test_setting_a_user_s_file_aside_is_said(home, caplog):
    home.mkdir()
    (home / "tuned.json").write_text("[" * 100_000)
    assert Applied.load() == Applied()
    assert next(home.glob("*.damaged-*")).name in caplog.text
