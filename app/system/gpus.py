"""Which GPUs this computer has, whatever llama.cpp was built for.

The set-up script imports this before anything is installed, so it keeps to the standard library.
"""

import ctypes
import platform
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
DISPLAY_CLASS = "0x03"
WINDOWS_DISPLAY_CLASS = "{4d36e968-e325-11ce-bfc1-08002be10318}"
PRESENT_OF_CLASS = 0x300  # CM_GETIDLIST_FILTER_CLASS and _PRESENT
VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
BACKENDS = {"NVIDIA": "cuda", "Apple": "metal", "AMD": "vulkan", "Intel": "vulkan"}


def gpu_makers(pci_devices: Path = PCI_DEVICES) -> list[str]:
    """The most capable first."""
    makers = {"NVIDIA"} if shutil.which("nvidia-smi") else set()
    if sys.platform == "darwin" and platform.machine() == "arm64":
        makers.add("Apple")
    makers |= makers_in(_windows_display_devices())
    for device in pci_devices.glob("*"):
        with suppress(OSError, KeyError):
            if (device / "class").read_text("ascii").startswith(DISPLAY_CLASS):
                makers.add(VENDORS[(device / "vendor").read_text("ascii").strip()])
    return [maker for maker in BACKENDS if maker in makers]


def makers_in(device_ids: str) -> set[str]:
    r"""Windows's ids are such as PCI\VEN_10DE&DEV_2684&…, with a null after each."""
    vendors = {f"0x{vendor.lower()}" for vendor in re.findall(r"PCI\\VEN_(\w{4})", device_ids)}
    return {maker for vendor, maker in VENDORS.items() if vendor in vendors}


def _windows_display_devices() -> str:
    """Also a laptop's second GPU, which has no screen; but not one that was taken out."""
    if sys.platform != "win32":
        return ""
    ids = ctypes.create_unicode_buffer(2**14)  # it stays empty if the call fails
    ctypes.windll.cfgmgr32.CM_Get_Device_ID_ListW(
        WINDOWS_DISPLAY_CLASS, ids, len(ids), PRESENT_OF_CLASS
    )
    return ctypes.wstring_at(ids, len(ids))
