"""The checkout, what it requires, and how pip is called."""

import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENGINE = "llama-cpp-python"

sys.path.insert(0, str(ROOT))  # the set-up shares a few modules with the app


def requirements() -> dict[str, list[str]]:
    """The requirements in pyproject.toml, by extra. The key "" has the base dependencies."""
    table = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return {"": table["dependencies"], **table["optional-dependencies"]}


def engine_requirement() -> str:
    return next(wanted for wanted in requirements()[""] if wanted.startswith(ENGINE))


def engine_name() -> str:
    """As its source archive and its wheels begin."""
    return engine_requirement().replace("-", "_").replace("==", "-")


def pip(python: Path | str, *arguments: str | Path) -> list[str | Path]:
    return [python, "-m", "pip", "--disable-pip-version-check", "--no-input", *arguments]
