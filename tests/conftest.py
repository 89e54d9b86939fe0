import importlib
import os
from pathlib import Path

import platformdirs
import psutil
import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from msgspec.structs import replace

from app.llama.runtime import Runtime
from app.models import conversion, starter
from app.protocol.requests import AUTO_PROJECTOR, Setup
from app.protocol.settings import Placement
from app.system.progress import Monitor
from tests.support import tiny
from tests.support.hub import MockHub
from tests.support.running import ROOT, loaded_runner

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # spinning threads crawl on a busy machine
REAL_MODELS = platformdirs.user_cache_path("draftscope-tests")
GRANITE = "granite-3.1-1b-a400m-instruct"
OTHER_APPS = ("OLLAMA_MODELS", "LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if os.name == "nt" and item.get_closest_marker("posix"):
        pytest.skip("it needs POSIX")


@pytest.fixture(scope="session", autouse=True)
def shared_home(tmp_path_factory):
    """For fixtures that outlive one test."""
    os.environ["DRAFTSCOPE_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Nothing of the real user's is read or written, and no test leaves a process behind."""
    monkeypatch.setenv("DRAFTSCOPE_HOME", str(tmp_path / "home"))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    for name in (*OTHER_APPS, "HF_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    allowed = set(psutil.Process().children()) if os.name == "nt" else set()  # Windows has its own
    yield tmp_path / "home"
    assert set(psutil.Process().children()) <= allowed


@pytest.fixture(scope="session")
def runtime():
    return Runtime()


@pytest.fixture(scope="session")
def load(runtime):
    """Loads a pair into this process, which is quicker than starting an engine for it."""

    def load(target, draft=None, stop=None, parallel=1, projector=AUTO_PROJECTOR, **placement):
        placed = Placement(**{"threads": 1, **placement})
        setup = Setup(target=str(target), draft=draft and str(draft), placement=placed)
        setup = replace(setup, projector=projector and str(projector))
        return loaded_runner(setup, runtime, stop, parallel)

    return load


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """A random target, and a draft that is right about half of the time."""
    folder = tmp_path_factory.mktemp("pair")
    return (
        tiny.random_model(folder / "target.gguf", quant="Q8_0"),
        tiny.random_model(folder / "draft.gguf", quant="Q8_0", noise=0.1),
    )


@pytest.fixture(scope="session")
def real_pair():
    """SmolLM2-135M at Q8_0, with its own Q4_0 as the draft. Fetched once, then cached."""
    target, draft = (REAL_MODELS / f"SmolLM2-135M-Instruct-{q}.gguf" for q in ("Q8_0", "Q4_0"))
    REAL_MODELS.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch, FileLock(REAL_MODELS / "models.lock"):
        patch.setenv("DRAFTSCOPE_HOME", str(REAL_MODELS))
        if not target.exists():
            conversion.convert(f"HuggingFaceTB/{starter.DRAFT.name}", "Q8_0", target, Monitor())
        if not draft.exists():
            conversion.convert(str(target), "Q4_0", draft, Monitor())
    return target, draft


@pytest.fixture(scope="session")
def real_mixture():
    """Granite 3.1 1B-A400M at Q4_K_M. It takes 2.7 GB to fetch, so that must be asked for once."""
    path = REAL_MODELS / f"{GRANITE}-Q4_K_M.gguf"
    if not path.exists() and not os.environ.get("DRAFTSCOPE_TEST_GRANITE"):
        pytest.skip("DRAFTSCOPE_TEST_GRANITE is not set")
    REAL_MODELS.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch, FileLock(REAL_MODELS / "granite.lock"):
        patch.setenv("DRAFTSCOPE_HOME", str(REAL_MODELS))
        if not path.exists():
            conversion.convert(f"ibm-granite/{GRANITE}", "Q4_K_M", path, Monitor())
    return path


@pytest.fixture
def script(monkeypatch):
    """Imports a module of the set-up by its name."""
    monkeypatch.syspath_prepend(ROOT / "packaging")
    return importlib.import_module


@pytest.fixture(scope="session")
def llama_source():
    """From the pinned sdist, which is fetched once."""
    REAL_MODELS.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch, FileLock(REAL_MODELS / "source.lock"):
        patch.syspath_prepend(ROOT / "packaging")
        from build_peer import fetch_source

        return fetch_source(REAL_MODELS)


@pytest.fixture(scope="session")
def vocabularies():
    """llama.cpp's tokenizer test files, which are not ours to ship."""
    folder = Path(os.environ.get("DRAFTSCOPE_TEST_DATA", ROOT.parent / "shared/data")) / "vocab"
    if not folder.is_dir():
        pytest.skip("DRAFTSCOPE_TEST_DATA has no vocab folder")
    return lambda name: folder / f"ggml-vocab-{name}.gguf"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Points this process, and any that it starts, at a Hub on loopback."""
    from huggingface_hub import constants

    from app.models.hub.connection import hub_api

    mock = MockHub()
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_DOWNLOAD_TIMEOUT", raising=False)
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, mock.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", mock.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
    hub_api.cache_clear()
    yield mock
    hub_api.cache_clear()
    mock.close()
