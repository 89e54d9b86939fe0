"""Times listing 50 models, and a download against a plain GET on loopback.

python -m tests.benchmarks.models_page MODEL.gguf
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx2

from app.experiments.intervals import mean_ratio
from app.system.progress import Monitor
from tests.support.hub import MockHub


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main(model, folder, hub):
    os.environ.update(DRAFTSCOPE_HOME=str(folder), HF_ENDPOINT=hub.url, NO_PROXY="127.0.0.1")
    from app.models.hub.download import download
    from app.models.hub.repository import fetch_repository
    from app.models.library import list_models

    (folder / "models").mkdir()
    for number in range(50):
        (folder / f"models/{number}.gguf").write_bytes(model.open("rb").read(8_000_000))
        os.truncate(folder / f"models/{number}.gguf", model.stat().st_size)
    print(f"Listing: {seconds(list_models):.2f} s cold, {seconds(list_models):.3f} s warm")
    assert sum(entry.usable for entry in list_models()) == 50

    hub.add("maker/model", {"a.gguf": os.urandom(2**20) * 600})
    files = list(fetch_repository("maker/model", Monitor()).files.values())

    def plain():
        url = f"{hub.url}/maker/model/resolve/main/a.gguf"
        with (
            httpx2.stream("GET", url, follow_redirects=True) as answer,
            open(folder / "a.gguf", "wb") as file,
        ):
            file.writelines(answer.iter_bytes())

    def ours():
        download(files, folder, "", Monitor())

    ratios = []
    for turn in range(8):
        times = {}
        for way in (ours, plain) if turn % 2 else (plain, ours):
            times[way] = seconds(way)
            (folder / "a.gguf").unlink()
        ratios.append(times[plain] / times[ours])
    print(f"Download speed over a plain GET's: {mean_ratio(ratios)}; {629 / times[ours]:.0f} MB/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(MockHub()) as mock:
        main(Path(sys.argv[1]), Path(scratch), mock)
