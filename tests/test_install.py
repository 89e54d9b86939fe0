import os
import subprocess
import sys
import zipfile

import pytest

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


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for glslc is a POSIX program")
def test_old_vulkan_headers_are_refused_before_the_build(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "packaging")
    import backends

    monkeypatch.setattr(backends, "gpu_makers", lambda: ["AMD"])
    for name in ("PATH", "VULKAN_SDK"):
        monkeypatch.setenv(name, str(tmp_path))
    assert "needs glslc" in backends.toolkit_problem("vulkan")
    (tmp_path / "glslc").touch(0o755)
    header = tmp_path / "include/vulkan/vulkan_core.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define VK_HEADER_VERSION 239")
    assert backends.default_backend() == "cpu"
    assert "1.3.272 or later" in capsys.readouterr().err
    header.write_text("#define VK_EXT_layer_settings 1")
    assert backends.default_backend() == "vulkan"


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
