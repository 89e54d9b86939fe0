"""The platform tag of a wheel that is compiled on this machine."""

import os
import platform
import re
import sys
import sysconfig


def own_platform() -> str:
    """On macOS, sysconfig names what Python was built for, such as 15.3 or 10.9 and universal2.

    Our libraries have one architecture, and from macOS 11 on pip takes only a minor version of 0.
    """
    if sys.platform != "darwin":
        return re.sub("[-.]", "_", sysconfig.get_platform())
    version = os.environ.get("MACOSX_DEPLOYMENT_TARGET") or platform.mac_ver()[0]
    major, minor, *_ = map(int, f"{version}.0".split("."))
    return f"macosx_{major}_{minor if major < 11 else 0}_{platform.machine()}"
