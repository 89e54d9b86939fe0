"""Fetches the starter pair for the set-up, and counts its progress as steps.py reads it."""

import sys

import backends  # noqa: F401 (it puts the checkout on the path)

from app.models.starter import fetch_starter
from app.protocol.events import Progress
from app.system.failures import explained
from app.system.progress import Monitor


def report(progress: Progress) -> None:
    print(f"[{progress.done:.0f}/{progress.total or 0:.0f}] -- {progress.stage}", flush=True)


if __name__ == "__main__":
    try:
        fetch_starter(Monitor(report))
    except Exception as error:
        sys.exit(str(explained(error)))
