"""Which GPUs an engine's process may use, and how it tells that their driver has started."""

import os

# "off", or the names of the devices to use, as `doctor` lists them. Unset, the engine chooses.
GPU_VARIABLE = "DRAFTSCOPE_GPU"
OFF = "off"
CRASHED = "crashed"  # off, since an earlier engine of this program died in the driver
# Lines in the engine's log. A death between the two is the driver's.
STARTING, STARTED = "Starting the GPU's driver", "The GPU's driver has started"


def gpu_choice() -> str:
    return os.environ.get(GPU_VARIABLE, "").strip().lower()
