import subprocess
import sys
import zipfile

from app.system.gpus import gpu_makers
from tests.smoke import smoke
from tests.support.running import ROOT


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    shipped = {path.relative_to(site / "app") for path in (site / "app/resources").rglob("*")}
    assert shipped == {path.relative_to(ROOT) for path in (ROOT / "resources").rglob("*")}
    start = f"import app.__main__ as app; assert {str(site)!r} in app.__file__; app.main()"
    smoke([sys.executable, "-c", start], tmp_path, PYTHONPATH=str(site))


def test_a_gpu_is_seen_whatever_the_build(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "platform", "linux")
    devices = [
        ("0x030000", "0x1002"),
        ("0x020000", "0x8086"),
        ("0x030200", "0x10de"),
        ("0x03", "0x1"),
    ]
    for number, (kind, vendor) in enumerate(devices):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/class").write_text(f"{kind}\n")
        (tmp_path / f"{number}/vendor").write_text(f"{vendor}\n")
    assert gpu_makers(tmp_path) == ["NVIDIA", "AMD"]
