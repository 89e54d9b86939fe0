"""How llama.cpp is built: CMake's plan for the pinned source, and what an earlier set-up gains."""

import hashlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import llama_cpp
import pytest

from tests.support.running import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the plans are Linux's")
INSTALLED = Path(llama_cpp.__file__).with_name("lib")


@pytest.fixture
def plan(script, llama_source, tmp_path):
    """Gives the commands that would build mtmd, in the order in which they could run."""
    if not (shutil.which("cmake") and shutil.which("ninja")):
        pytest.skip("CMake or Ninja is not installed")

    def commands(*options):
        folders = "-S", llama_source, "-B", tmp_path, "-G", "Ninja"
        configure = ["cmake", *folders, *script("engine").OPTIONS, *options]
        subprocess.run(configure, check=True, capture_output=True)
        listing = subprocess.check_output(["ninja", "-t", "commands", "mtmd"], cwd=tmp_path)
        return [shlex.split(line) for line in listing.decode().splitlines()]

    return commands


def levels(commands):
    """Each source's name, and the optimisation level that wins."""
    return {
        Path(command[-1]).name: [word for word in command if word.startswith("-O")][-1]
        for command in commands
        if "-c" in command
    }


def test_what_runs_for_each_pixel_or_token_stays_optimised_and_is_linked_first(
    plan, llama_source, tmp_path
):
    commands = plan()
    level = levels(commands)
    assert (level["mtmd-image.cpp"], level["mtmd-subcontext.cpp"]) == ("-O3", "-O1")
    assert {level[name] for name in ("mtmd.cpp", "mtmd-model.cpp", "mtmd-graphs.cpp")} == {"-O0"}
    assert {name for name in level if level[name] != "-O3" and "mtmd" not in name} == {
        f"llama-{name}.cpp" for name in ("chat", "grammar", "model-saver", "sampler")
    }
    for library in ("bin/libllama.so", "bin/libmtmd.so"):
        [link] = (command for command in commands if f"-o {library}" in " ".join(command))
        linked = [level[Path(word).stem] for word in link if word.endswith(".o")]
        assert linked == sorted(linked, reverse=True)
    unit = (tmp_path / "mtmd-graphs.cpp").read_text()
    architectures = list(llama_source.glob("tools/mtmd/models/*.cpp"))
    assert len(architectures) > 50
    assert [path.name for path in architectures if f'"models/{path.name}"' not in unit] == []


def test_mtmd_alone_is_linked_with_the_installed_libraries(plan):
    commands = plan(f"-DDRAFTSCOPE_INSTALLED={INSTALLED}")
    assert [name for name in levels(commands) if name.startswith(("llama", "ggml"))] == []
    assert {str(INSTALLED / "libllama.so"), str(INSTALLED / "libggml-base.so")} < set(commands[-1])


def test_the_app_calls_nothing_of_llama_cpp_that_is_left_unoptimised():
    calls = ("llama_sampler_", "llama_chat_apply", "llama_model_save", "llama_set_sampler")
    sources = {path: path.read_text("utf-8") for path in ROOT.glob("app/**/*.py")}
    assert [path for path, text in sources.items() if any(call in text for call in calls)] == []


def test_the_archive_s_licences_and_mtmd_are_unpacked(script, llama_source):
    engine = script("engine")
    for name in ("tools/mtmd/mtmd.cpp", *engine.LICENCES.values()):
        assert (llama_source / name).is_file()
        assert script("source").NEEDED.match(f"release/vendor/llama.cpp/{name}")


def test_an_earlier_set_up_builds_only_mtmd_and_only_once(script, tmp_path, monkeypatch):
    installation, project = script("installation"), script("project")
    (libraries := tmp_path / "lib/python3.11/site-packages/llama_cpp/lib").mkdir(parents=True)
    (libraries / "libllama.so").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/pip").touch(0o755)
    (tmp_path / "backend.stamp").write_text(f"cpu {project.engine_requirement()}")
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    (tmp_path / "run.stamp").write_text(digest)
    places = {"VENV": "", "PYTHON": "bin/python", "BACKEND_STAMP": "backend.stamp", "WORK": "work"}
    for name, place in places.items():
        monkeypatch.setattr(installation, name, tmp_path / place)
    work, release = tmp_path / "work", f"llama_cpp_python-{llama_cpp.__version__}"
    (work / release).mkdir(parents=True)
    (work / release / script("source").WHOLE).touch()
    record = libraries.parents[1] / f"{release}.dist-info/RECORD"
    record.parent.mkdir()
    commands = []

    def run(_runner, _step, *command, **_environment):
        """Stands in for pip and CMake, which need the network and half a minute."""
        commands.append(" ".join(map(str, command)))
        for flag in {"--target", "-B"} & set(command):
            Path(work, command[command.index(flag) + 1]).mkdir(parents=True, exist_ok=True)
        if "--build" in command:
            (work / "mtmd/bin").mkdir()
            (work / "mtmd/bin/libmtmd.so").write_text("built")

    monkeypatch.setattr(script("steps").StepRunner, "run", run)
    monkeypatch.setattr(installation, "ensure_system_packages", lambda **_: None)
    monkeypatch.setattr(installation, "missing_compiler", lambda: "There is none.")
    installation.install(installation.InstallOptions())
    assert commands == []
    monkeypatch.setattr(installation, "missing_compiler", lambda: "")
    installation.install(installation.InstallOptions())
    assert sorted(path.name for path in libraries.iterdir()) == ["libllama.so", "libmtmd.so"]
    assert record.read_text() == "llama_cpp/lib/libmtmd.so,,\n"
    assert any(f"-DDRAFTSCOPE_INSTALLED={libraries}" in command for command in commands)
    assert not any("--force-reinstall" in command for command in commands)
    commands.clear()
    installation.install(installation.InstallOptions())
    assert commands == []


def test_a_bundle_has_the_licences_of_what_pdfium_holds(script, tmp_path):
    script("licences").python_packages(tmp_path)
    names = " ".join(path.name for path in (tmp_path / "pypdfium2").iterdir())
    assert all(part in names for part in ("pdfium", "freetype", "libopenjpeg"))
    assert any((tmp_path / "pillow").glob("*LICENSE*"))
