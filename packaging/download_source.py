"""python download_source.py FOLDER fetches llama-cpp-python's source archive, and unpacks nothing.

pip knows the user's index, proxy and certificates, but has no flag to leave an archive packed. This
one has paths of 190 characters, which in pip's folders exceed the 259 that Windows allows by
default. So pip runs until it opens the archive, which by then it has checked against its hash.
"""

import os
import runpy
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from project import ENGINE, engine_requirement, pip


def main(folder: Path) -> None:
    scratch = tempfile.tempdir = tempfile.mkdtemp(dir=folder)

    def keep_archive(path: str, *_: object, **__: object) -> NoReturn:
        partial = Path(shutil.copy(path, Path(scratch, "partial")))
        partial.replace(folder / Path(path).name)
        with suppress(OSError):
            shutil.rmtree(scratch)
        os._exit(0)  # pip would report any exception as its own failure

    tarfile.open = keep_archive  # type: ignore[assignment]
    wanted = "--no-deps", "--no-binary", ENGINE, engine_requirement()
    sys.argv = list(map(str, pip("", "download", "--dest", folder, *wanted)[2:]))
    runpy.run_module("pip", run_name="__main__")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
