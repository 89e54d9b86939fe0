# PyInstaller's recipe for all three systems; build_bundle.py runs it.
import sys
from importlib.util import find_spec
from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files, copy_metadata

root, icon = Path(SPECPATH).parent, str(Path(workpath).parent / "draftscope.png")
engine = Path(find_spec("llama_cpp").origin).parent / "lib"  # PyInstaller misses what ctypes loads
libraries = [path for path in engine.iterdir() if {".so", ".dll", ".dylib"} & set(path.suffixes)]
kernels = engine.parents[1] / "app/kernels"  # the wheel's, not the checkout's
with_data = ["latex2mathml", "lucide", "ziafont", "ziamath"]  # symbols, icons and fonts

found = Analysis(
    [str(root / "main.py")],
    binaries=[(str(path), "llama_cpp/lib") for path in libraries]
    + [(str(path), "app/kernels") for path in kernels.glob("libdraftscope-kernels.*")],
    # Some packages, such as llguidance, read their own metadata as they are imported.
    datas=[(str(root / "resources"), "app/resources"), *copy_metadata("draftscope", recursive=True)]
    + [file for package in with_data for file in collect_data_files(package)],
    hiddenimports=["matplotlib.backends.backend_agg", "matplotlib.backends.backend_svg"]
    + ["ziafont.fonts", "ziamath.fonts"]  # found by name, through importlib.resources
    + [f"app.worker.drafters.{path.stem}" for path in root.glob("app/worker/drafters/[!_]*.py")],
    excludes=["tkinter", "readline", "hf_xet", "pyqtgraph.examples", "pyqtgraph.opengl"],
    hooksconfig={"matplotlib": {"backends": ["Agg", "SVG"]}},
)
# A GPU's driver is loaded into our process, and needs the system's own, newer copies of these.
systems = ("libvulkan.", "vulkan-1.", "libstdc++.so", "libgcc_s.so", "libz.so", "libzstd.so")
found.binaries = [entry for entry in found.binaries if not Path(entry[0]).name.startswith(systems)]
archive = PYZ(found.pure)


def program(name, console):
    picture = None if sys.platform == "linux" else icon
    return EXE(archive, found.scripts, exclude_binaries=True, name=name, console=console, icon=picture)


# Windows and macOS need a second program, without a console, for the window.
programs = [program("draftscope", console=True)]
if sys.platform != "linux":
    programs.insert(0, program("draftscope-window", console=False))
folder = COLLECT(*programs, found.binaries, found.datas, name="draftscope")
if sys.platform == "darwin":
    BUNDLE(
        folder,
        name="Draftscope.app",
        icon=icon,
        bundle_identifier="app.draftscope",
        info_plist={"LSBackgroundOnly": False, "CFBundleExecutable": "draftscope-window"},
    )
