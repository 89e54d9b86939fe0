"""Which GPUs this computer has, whatever llama.cpp was built for.

The set-up script imports this before anything is installed, so it keeps to the standard library.
"""

import platform
import shutil
import sys
from contextlib import suppress
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
DISPLAY_CLASS = "0x03"
VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
BACKENDS = {"NVIDIA": "cuda", "Apple": "metal", "AMD": "vulkan", "Intel": "vulkan"}


def gpu_makers(pci_devices: Path = PCI_DEVICES) -> list[str]:
    """The most capable first."""
    makers = {"NVIDIA"} if shutil.which("nvidia-smi") else set()
    if sys.platform == "darwin" and platform.machine() == "arm64":
        makers.add("Apple")
    for device in pci_devices.glob("*"):
        with suppress(OSError, KeyError):
            if (device / "class").read_text("ascii").startswith(DISPLAY_CLASS):
                makers.add(VENDORS[(device / "vendor").read_text("ascii").strip()])
    return [maker for maker in BACKENDS if maker in makers]
